"""Tell what an error from a user's model means. PyTorch raises a `RuntimeError` for nearly everything."""

import re

import torch

# What PyTorch says when a function is sound, but autograd cannot follow it.
_NO_GRADIENT = re.compile(
    "Tensor that requires grad"
    "|Variable that requires grad"
    "|derivative for .* is not implemented"
    "|support automatic differentiation"
    "|modified by an inplace operation"
    "|Inference tensors cannot be saved for backward"
    "|implement either the backward or vjp"
    "|no autograd formula was registered",
    re.IGNORECASE,
)
_MACHINE_FAULT = re.compile("out of memory|can't allocate memory|not enough memory|CUDA error")


def means_no_gradient(error: RuntimeError) -> bool:
    """Whether `error` says only that the model is not differentiable."""
    return _NO_GRADIENT.search(str(error)) is not None


def is_machine_fault(error: Exception) -> bool:
    """Whether memory ran out or the device failed, which says nothing about the model or its arguments."""
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and _MACHINE_FAULT.search(str(error)) is not None
