"""A module or any other function, as a map from a tensor of rows to logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from threading import get_ident
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault, means_no_gradient
from fusionlens.head.gaps import Gaps
from fusionlens.head.modes import evaluation_mode, placement
from fusionlens.head.outputs import Output, check_output, settled_output, target_column
from fusionlens.head.splitting.endings import ends_in_probability
from fusionlens.head.splitting.recording import Recording

_LEAST_PROBABILITY = 1e-30  # trees return exact zeros, and logits must be finite
_LEAST_SHARE = 1e-6


class HeadFunction:
    """A user's head as a map from a tensor of rows to logits. It finds out once how the head wants to be called.

    Args:
        function: the head.
        output: what it returns, if the user said so.
        probe: a few rows to try it on.
        columns: the names of the user's data frame, for a function that selects columns by name.
        target: the one output to keep.
        is_real: whether `probe` holds training rows. Made-up ones say nothing of the range of its outputs.

    Attributes:
        takes: "tensor", "array" or "frame".
        outputs: 1 for two classes, else the number of classes.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        output: Output | None,
        probe: np.ndarray,
        columns: Sequence[Any] | None = None,
        *,
        target: int | None = None,
        is_real: bool = True,
    ) -> None:
        if not callable(function):
            raise InputError("The head must be a PyTorch module or a function, such as a model's `predict_proba`.")
        check_output(output or "logits")
        self.function = function
        self.columns = columns
        self.modules = [function] if isinstance(function, nn.Module) else []
        self.takes = "tensor"
        self.gaps: Gaps | None = None  # if the function takes NaN
        self.shares = np.zeros(probe.shape[1], bool)  # the columns that may be probabilities
        self._placement = (torch.device("cpu"), torch.float32)
        self._find_convention(probe)
        rows = self.tensor(probe)
        self.output = output or self._undeclared_output(rows, is_real)
        if target is not None:
            self.function = _with_target(function, target)
        with torch.no_grad():
            first, second = self(rows, is_real=is_real), self(rows, is_real=is_real)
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

    def __call__(self, rows: Tensor, *, is_real: bool = True) -> Tensor:
        """Log-odds (rows, 1) for two classes, logits (rows, classes) for more.

        Args:
            is_real: False for rows with single columns nudged or swapped. Where those columns are probabilities, as in
                late fusion, the output may pass 0 or 1 through no fault of the model, and is clipped.
        """
        out = self._by_row(self.raw(rows), rows)
        if not is_real and self.shares.any() and not _is_finite(out):  # such as the logarithm of a negative share
            inside = rows.clamp(_LEAST_SHARE, 1 - _LEAST_SHARE)
            failed = ~out.isfinite().all(1, keepdim=True)
            rows = torch.where(failed & torch.as_tensor(self.shares, device=rows.device), inside, rows)
            out = self._by_row(self.raw(rows), rows)
        if self.output == "logits":
            return as_logits(finite(out))
        return as_logits(log_of_probabilities(finite(out), check=is_real))

    def _undeclared_output(self, rows: Tensor, is_real: bool) -> Output:
        """Logits, unless the function plainly returns probabilities."""
        with torch.no_grad(), Recording({"features": rows}) as recording:
            out = self.raw(rows)
        values = finite(self._by_row(out, rows)).cpu().numpy()
        is_probability = isinstance(out, Tensor) and ends_in_probability(recording.node(out))
        return settled_output(None, values if is_real else values[:1], is_probability)

    def _by_row(self, out: Any, rows: Tensor) -> Tensor:
        """What the function returned for `rows`, as a tensor (rows, outputs)."""
        out = out.to(rows) if isinstance(out, Tensor) else self.tensor(_numbers(out))
        if out.ndim > 2 or (out.shape[:1] != rows.shape[:1] and len(rows) > 1) or not out.numel():
            raise InputError(
                f"For {len(rows)} rows the head returned shape {tuple(out.shape)}: expected (rows,) or (rows, classes)."
            )
        return out.reshape(len(rows), -1)

    def raw(self, rows: Tensor) -> Any:
        """What the function itself returns."""
        if self.gaps:
            rows = self.gaps.restored(rows)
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


class _TargetColumn(nn.Module):
    def __init__(self, target: int) -> None:
        super().__init__()
        self.target = target

    def forward(self, out: Any) -> Any:
        return target_column(out if isinstance(out, Tensor) else _numbers(out), self.target)


def _with_target(function: Callable[[Any], Any], target: int) -> Callable[[Any], Any]:
    """`function` with only its output `target`. A module stays a module, so that its parameters can be followed."""
    column = _TargetColumn(target)
    if isinstance(function, nn.Module):
        return nn.Sequential(function, column)
    return lambda rows: column(function(rows))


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
    if not _is_finite(out):
        raise InputError("The head returned NaN or infinite values. If it is in half precision, it may overflow.")
    return out


def _is_finite(out: Tensor) -> bool:
    # The extremes carry any NaN or infinity, and are quicker than a test of every value.
    return all(map(torch.isfinite, torch.aminmax(out.detach())))


def _numbers(out: Any) -> np.ndarray:
    try:
        return np.asarray(out, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not means_no_gradient(error):
            raise
        raise InputError(f"The head returned a {type(out).__name__}: it must return one array of numbers.") from error


def log_of_probabilities(out: Tensor, *, check: bool = True) -> Tensor:
    """The logarithm of each class's probability, (rows, classes). One column stands for the positive class."""
    if check and (out.min() < -1e-6 or out.max() > 1 + 1e-6):
        raise InputError("The head's outputs are declared as probabilities, but some lie outside 0 to 1.")
    if out.shape[1] == 1:
        out = torch.cat([1 - out, out], 1)
    elif check and (out.sum(1) - 1).abs().max() > 0.02:
        raise InputError(
            "The head's outputs are declared as probabilities, but a row's classes do not add up to 1. "
            "If they are independent findings, pick one with `target`."
        )
    return out.clamp_min(_LEAST_PROBABILITY).log()
