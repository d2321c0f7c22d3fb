"""Where networks run, how exactly, and their random state."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock, RLock
from typing import Any

import torch

from fusionlens.errors import InputError

logger = logging.getLogger(__name__)

_RANDOM_STATE = RLock()  # PyTorch's is global, so two threads that draw from it would change each other's results


def device_for(accelerator: str = "auto") -> torch.device:
    """The device for a value of `training.accelerator`. `auto` is a GPU if PyTorch can run on it, or else the CPU."""
    if accelerator == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if accelerator == "cuda":
            raise InputError("`training.accelerator` is cuda, but PyTorch finds no GPU.")
        return torch.device("cpu")
    obstacle = _missing_kernels(torch.cuda.current_device())
    if obstacle is None:
        return torch.device("cuda")
    if accelerator == "cuda":
        raise InputError(f"`training.accelerator` is cuda, but {obstacle}")
    _warn_once(f"Using the CPU, because {obstacle}")
    return torch.device("cpu")


def require_gpus(count: int) -> None:
    """Refuse unless PyTorch can run on each of the first `count` GPUs."""
    if count > torch.cuda.device_count():
        raise InputError(f"`training.devices` is {count}, but there are {torch.cuda.device_count()} GPUs.")
    for index in range(count):
        if obstacle := _missing_kernels(index):
            raise InputError(f"`training.devices` is {count}, but {obstacle}")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch inside the block, and leave its state outside as it was."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with _RANDOM_STATE, torch.random.fork_rng(gpus), exact_convolutions():
        torch.manual_seed(seed)
        yield


class _ExactConvolutions:
    """The switches are global, so the first thread to enter sets them and the last to leave puts them back."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.users = 0
        self.changes = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self._switch_on()
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.changes.close()

    def _switch_on(self) -> None:
        cudnn: Any = torch.backends.cudnn
        self._set(cudnn, "enabled", True)
        self._set(cudnn, "benchmark", False)
        self._set(cudnn, "deterministic", True)
        if not hasattr(cudnn, "fp32_precision"):  # before PyTorch 2.9
            self._set(cudnn, "allow_tf32", False)
            return
        # Since then, reading `allow_tf32` raises in some states, and a level with no precision of its own reports
        # that of the level above. Going from the top down, only a value of a level's own is changed and put back.
        for level in (torch.backends, cudnn, cudnn.conv):
            self._set(level, "fp32_precision", "ieee")

    def _set(self, owner: object, switch: str, value: object) -> None:
        before = getattr(owner, switch)
        if before != value:
            setattr(owner, switch, value)
            self.changes.callback(setattr, owner, switch, before)


_EXACT_CONVOLUTIONS = _ExactConvolutions()


def exact_convolutions() -> _ExactConvolutions:
    """A block in which convolutions are repeatable, and in full float32 outside mixed precision.

    A GPU's features then agree with a CPU's. Afterwards, PyTorch's settings are as the user left them.
    """
    return _EXACT_CONVOLUTIONS


def _missing_kernels(index: int) -> str | None:
    """Why this build of PyTorch cannot run on the GPU `index`, or None if it can."""
    targets = re.findall(r"\b(sm|compute)_(\d+)(\d)([af]?)\b", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # not a build for NVIDIA's GPUs
        return None
    capability = torch.cuda.get_device_capability(index)
    for form, major, minor, suffix in targets:
        target = (int(major), int(minor))
        if suffix == "a":  # for this one architecture
            runs = capability == target
        elif form == "sm" or suffix == "f":  # for later GPUs of the same generation too
            runs = capability >= target and capability[0] == target[0]
        else:  # the driver compiles it for any later GPU
            runs = capability >= target
        if runs:
            return None
    return (
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
        f"(compute capability {capability[0]}.{capability[1]}). Install a build of PyTorch that supports it."
    )


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)
