"""A module or any other function, as a map from a tensor of rows to logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from threading import get_ident
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault, means_no_gradient
from fusionlens.head.modes import evaluation_mode, placement

Output = Literal["logits", "probabilities"]

_LEAST_PROBABILITY = 1e-30  # trees return exact zeros, and logits must be finite


class HeadFunction:
    """A user's head as a map from a tensor of rows to logits. It finds out once how the head wants to be called.

    Args:
        function: the head.
        output: what it returns.
        probe: a few rows to try it on.
        columns: the names of the user's data frame, for a function that selects columns by name.

    Attributes:
        takes: "tensor", "array" or "frame".
        outputs: 1 for two classes, else the number of classes.
    """

    def __init__(
        self, function: Callable[[Any], Any], output: Output, probe: np.ndarray, columns: Sequence[Any] | None = None
    ) -> None:
        if not callable(function):
            raise InputError("The head must be a PyTorch module or a function, such as a model's `predict_proba`.")
        check_output(output)
        self.function = function
        self.output = output
        self.columns = columns
        self.modules = [function] if isinstance(function, nn.Module) else []
        self.takes = "tensor"
        self._placement = (torch.device("cpu"), torch.float32)
        self._find_convention(probe)
        rows = self.tensor(probe)
        with torch.no_grad():
            first, second = self(rows), self(rows)
        if not torch.allclose(first, second, rtol=1e-3, atol=1e-4):
            raise InputError("The head gives different outputs for the same rows. Switch off its randomness.")
        self.outputs = first.shape[1]

    @property
    def device(self) -> torch.device:
        return self._placed()[0]

    @property
    def own_dtype(self) -> torch.dtype:
        """The type that the head itself works in."""
        return self._placed()[1]

    @property
    def dtype(self) -> torch.dtype:
        """The type that sums are taken in: never fewer than 32 bits."""
        return torch.promote_types(self.own_dtype, torch.float32)

    def tensor(self, values: np.ndarray) -> Tensor:
        """A copy of `values` on the head's device."""
        return torch.tensor(np.ascontiguousarray(values), dtype=self.dtype, device=self.device)

    def __call__(self, rows: Tensor) -> Tensor:
        """Log-odds (rows, 1) for two classes, logits (rows, classes) for more."""
        out = self.raw(rows)
        out = out.to(rows) if isinstance(out, Tensor) else self.tensor(_numbers(out))
        if out.ndim > 2 or (out.shape[:1] != rows.shape[:1] and len(rows) > 1) or not out.numel():
            raise InputError(
                f"For {len(rows)} rows the head returned shape {tuple(out.shape)}: expected (rows,) or (rows, classes)."
            )
        return logits_from(finite(out.reshape(len(rows), -1)), self.output)

    def raw(self, rows: Tensor) -> Any:
        """What the function itself returns."""
        with evaluation_mode(self.modules):
            if self.takes == "tensor":
                # A copy, because a first layer may work in place.
                return self.function(rows.to(self.own_dtype, copy=True))
            array = rows.detach().numpy().copy()
            return self.function(pd.DataFrame(array, columns=self.columns) if self.takes == "frame" else array)

    def _placed(self) -> tuple[torch.device, torch.dtype]:
        """The head's device and type. They are read anew each time, as the user may move the module."""
        of_modules = placement(self.modules) if self.takes == "tensor" else None
        device, dtype = of_modules or self._placement
        if device.type == "mps":
            raise InputError(
                "The head is on an MPS device, which lacks the float64 that FusionLens adds up in. "
                "Move it with `module.cpu()`."
            )
        return device, dtype

    def _conventions(self) -> list[tuple[str, torch.device, torch.dtype]]:
        """The kinds of argument to try, the likeliest first."""
        cpu = torch.device("cpu")
        tensors = [("tensor", cpu, torch.float32), ("tensor", cpu, torch.float64)]
        if self.modules:
            return tensors
        if torch.cuda.is_available():
            tensors.append(("tensor", torch.device("cuda"), torch.float32))
        array = ("array", cpu, torch.float64)
        frame = ("frame", cpu, torch.float64)
        if self.columns is None:
            return [array, *tensors]
        if hasattr(getattr(self.function, "__self__", None), "feature_names_in_"):
            return [frame]
        return [array, *tensors, frame]

    def _find_convention(self, probe: np.ndarray) -> None:
        """Keep the first kind of argument that the function accepts."""
        failures: dict[str, Exception] = {}
        for takes, device, dtype in self._conventions():
            self.takes = takes
            self._placement = device, dtype
            rows = self.tensor(probe)
            try:
                with torch.no_grad(), self._noting_modules():
                    self.raw(rows)
            except Exception as error:  # a user's function may raise anything at an argument of the wrong kind
                if is_machine_fault(error):
                    raise
                failures.setdefault(takes, error)
            else:
                return
        causes = "; ".join(f"given a {kind}, {type(error).__name__}: {error}" for kind, error in failures.items())
        raise InputError(
            f"The head cannot be evaluated on {probe.shape[1]} columns, the sum of the inputs' widths ({causes})."
        ) from next(iter(failures.values()))

    @contextmanager
    def _noting_modules(self) -> Iterator[None]:
        """Find the modules behind a lambda or a method, before one of them can update its batch statistics."""
        thread = get_ident()
        with ExitStack() as stack:

            def note(module: nn.Module, _: Any) -> None:
                if get_ident() == thread and not any(module in known.modules() for known in self.modules):
                    self.modules.append(module)
                    stack.enter_context(evaluation_mode([module]))

            if isinstance(owner := getattr(self.function, "__self__", None), nn.Module):
                note(owner, None)
            if not isinstance(self.function, nn.Module):
                stack.enter_context(nn.modules.module.register_module_forward_pre_hook(note))
            yield


def check_output(output: str) -> None:
    if output not in ("logits", "probabilities"):
        raise InputError(f"`output` must be 'logits' or 'probabilities', not {output!r}.")


def check_classes(classes: int) -> None:
    if not isinstance(classes, Integral) or classes < 2:
        raise InputError(f"`classes` is the number of classes, from 2; not {classes!r}.")


def logits_from(out: Tensor, output: Output) -> Tensor:
    """A model's output (rows, 1 or classes) as log-odds (rows, 1) for two classes, and as logits for more."""
    return as_logits(out if output == "logits" else log_of_probabilities(out))


def as_logits(out: Tensor) -> Tensor:
    """Turn two classes' logits (rows, 2) into log-odds (rows, 1), and leave any other width as it is."""
    return out[:, 1:] - out[:, :1] if out.shape[1] == 2 else out


def finite(out: Tensor) -> Tensor:
    """`out`, or an `InputError` if it holds NaN or infinity."""
    # The extremes carry any NaN or infinity, and are quicker than a test of every value.
    if not all(map(torch.isfinite, torch.aminmax(out.detach()))):
        raise InputError("The head returned NaN or infinite values. If it is in half precision, it may overflow.")
    return out


def _numbers(out: Any) -> np.ndarray:
    try:
        return np.asarray(out, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not means_no_gradient(error):
            raise
        raise InputError(f"The head returned a {type(out).__name__}: it must return one array of numbers.") from error


def log_of_probabilities(out: Tensor) -> Tensor:
    """The logarithm of each class's probability, (rows, classes). One column stands for the positive class."""
    if out.min() < -1e-6 or out.max() > 1 + 1e-6:
        raise InputError("The head's outputs are declared as probabilities, but some lie outside 0 to 1.")
    if out.shape[1] == 1:
        out = torch.cat([1 - out, out], 1)
    elif (out.sum(1) - 1).abs().max() > 0.02:
        raise InputError("The head's outputs are declared as probabilities, but a row's classes do not add up to 1.")
    return out.clamp_min(_LEAST_PROBABILITY).log()
