"""A module or any other function, as a map from a tensor of rows to logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import get_ident
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.modes import evaluation_mode, placement

Output = Literal["logits", "probabilities"]

_LEAST_PROBABILITY = 1e-30  # trees return exact zeros, and logits must be finite


class HeadFunction:
    """Finds out once, on `probe` rows, how `function` wants to be called.

    Args:
        columns: the names of the user's data frame, for a function that selects columns by name.
    """

    def __init__(
        self, function: Callable[[Any], Any], output: Output, probe: np.ndarray, columns: Sequence[Any] | None = None
    ) -> None:
        if not callable(function):
            raise InputError("The head must be a PyTorch module or a function, such as a model's `predict_proba`.")
        check_output(output)
        self.function, self.output, self.columns = function, output, columns
        self.modules = [function] if isinstance(function, nn.Module) else []
        self.takes, self._placement = "tensor", (torch.device("cpu"), torch.float32)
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
        return self._placed()[1]

    @property
    def dtype(self) -> torch.dtype:
        """The type that sums are taken in: never fewer than 32 bits."""
        return torch.promote_types(self.own_dtype, torch.float32)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=self.dtype, device=self.device)

    def __call__(self, rows: Tensor) -> Tensor:
        """Log-odds (rows, 1) for two classes, logits (rows, classes) for more."""
        out = self.raw(rows)
        out = out.to(rows) if isinstance(out, Tensor) else self.tensor(_numbers(out))
        if out.ndim > 2 or (out.shape[:1] != rows.shape[:1] and len(rows) > 1) or not out.numel():
            raise InputError(
                f"For {len(rows)} rows the head returned shape {tuple(out.shape)}: expected (rows,) or (rows, classes)."
            )
        out = finite(out.reshape(len(rows), -1))
        return as_logits(out if self.output == "logits" else log_of_probabilities(out))

    def raw(self, rows: Tensor) -> Any:
        """What the function itself returns."""
        with evaluation_mode(self.modules):
            if self.takes == "tensor":
                # A copy, because a first layer may work in place.
                return self.function(rows.to(self.own_dtype, copy=True))
            array = rows.detach().numpy().copy()
            return self.function(pd.DataFrame(array, columns=self.columns) if self.takes == "frame" else array)

    def _placed(self) -> tuple[torch.device, torch.dtype]:
        """Read anew each time, as the user may move the module."""
        return (self.takes == "tensor" and placement(self.modules)) or self._placement

    def _find_convention(self, probe: np.ndarray) -> None:
        cpu = torch.device("cpu")
        tensors = [("tensor", cpu, torch.float32), ("tensor", cpu, torch.float64)]
        if torch.cuda.is_available():
            tensors.append(("tensor", torch.device("cuda"), torch.float32))
        array, frame = ("array", cpu, torch.float64), ("frame", cpu, torch.float64)
        if self.modules:
            ways = tensors[:2]
        elif self.columns is None:
            ways = [array, *tensors]
        elif hasattr(getattr(self.function, "__self__", None), "feature_names_in_"):
            ways = [frame]
        else:
            ways = [array, *tensors, frame]
        failures: dict[str, Exception] = {}
        for self.takes, device, dtype in ways:
            self._placement = device, dtype
            try:
                with torch.no_grad(), self._noting_modules():
                    self.raw(self.tensor(probe))
            except Exception as error:  # a user's function may raise anything at an argument of the wrong kind
                failures.setdefault(self.takes, error)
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


def as_logits(out: Tensor) -> Tensor:
    return out[:, 1:] - out[:, :1] if out.shape[1] == 2 else out


def finite(out: Tensor) -> Tensor:
    # The extremes carry any NaN or infinity, and are quicker than a test of every value.
    if not all(map(torch.isfinite, torch.aminmax(out.detach()))):
        raise InputError("The head returned NaN or infinite values. If it is in half precision, it may overflow.")
    return out


def _numbers(out: Any) -> np.ndarray:
    try:
        return np.asarray(out, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The head returned a {type(out).__name__}: it must return one array of numbers.") from error


def log_of_probabilities(out: Tensor) -> Tensor:
    if out.min() < -1e-6 or out.max() > 1 + 1e-6:
        raise InputError("The head's outputs are declared as probabilities, but some lie outside 0 to 1.")
    if out.shape[1] == 1:
        out = torch.cat([1 - out, out], 1)
    elif (out.sum(1) - 1).abs().max() > 0.02:
        raise InputError("The head's outputs are declared as probabilities, but a row's classes do not add up to 1.")
    return out.clamp_min(_LEAST_PROBABILITY).log()
