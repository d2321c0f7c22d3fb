"""Where networks run, and their random state."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import RLock

import torch

from fusionlens.errors import InputError

_RANDOM_STATE = RLock()  # PyTorch's is global, so two threads that draw from it would change each other's results


def device_for(accelerator: str = "auto") -> torch.device:
    if accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("`training.accelerator` is cuda, but PyTorch finds no GPU.")
    return torch.device("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch inside the block, and leave its state outside as it was."""
    with _RANDOM_STATE, torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(seed)
        with exact_convolutions():
            yield


def exact_convolutions() -> AbstractContextManager[None]:
    """Repeatable, and in full float32 outside mixed precision, so that a GPU's features agree with a CPU's."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
