"""What can go wrong around a user's model through no fault of its arguments."""

from contextlib import contextmanager

import pytest
import torch

MODEL_FAULTS = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate a block of size 2 GiB"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4503599627370496 bytes"),
    RuntimeError("CUDA error: invalid argument"),
    RuntimeError("the licence server did not answer"),
    TypeError("unsupported operand type(s) for +: 'int' and 'NoneType'"),
    MemoryError(),
]


@contextmanager
def ieee_precision():
    """After this setting, PyTorch raises at any reading of its older `allow_tf32` flags."""
    if not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("this PyTorch has no `fp32_precision`")
    before = torch.backends.fp32_precision
    torch.backends.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.backends.fp32_precision = before
