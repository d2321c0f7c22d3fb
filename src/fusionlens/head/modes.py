"""Run a user's modules as at inference, and leave them as they were."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from threading import RLock

import torch
from torch import nn

_LOCK = RLock()  # one thread must not put a module back into training mode under another


@contextmanager
def evaluation_mode(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Switch off dropout and batch statistics. Each submodule gets its own mode back, also after an error."""
    with _LOCK if modules else nullcontext():
        training = [part for module in modules for part in module.modules() if part.training]
        try:
            for part in training:
                part.training = False
            yield
        finally:
            for part in training:
                part.training = True


def placement(modules: Iterable[nn.Module]) -> tuple[torch.device, torch.dtype] | None:
    """The device and type of the modules' first floating-point tensor."""
    tensors = (tensor for module in modules for tensor in chain(module.parameters(), module.buffers()))
    return next(((tensor.device, tensor.dtype) for tensor in tensors if tensor.is_floating_point()), None)
