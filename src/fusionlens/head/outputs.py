"""Which of a model's outputs is its prediction, and how that is read. The answer is right, or it is a refusal.

- `select` picks one array among all that a model returns.
- `target` picks one column of it, where the columns are independent findings and not the classes of one outcome.
- `output` says whether its numbers are logits or probabilities.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fusionlens.errors import InputError
from fusionlens.stats.estimates import area_under_roc, difference, mean
from fusionlens.stats.metrics import log_losses

Output = Literal["logits", "probabilities"]
Select = Callable[[Any], Any] | str | int | None

FORMAT_1 = "<logits, or else the first>"  # the `select` of a model that was stored in format 1

# What models call their prediction, the surest names first.
_NAMES = (
    ("logits", "logit"),
    ("prediction", "predictions", "pred", "preds", "y_hat", "probabilities", "probability", "probs", "prob", "risk"),
)
_MOST_LISTED = 12
_FEWEST_ROWS = 20  # from which values say something about how they are to be read
_CLEAR_GAIN = 0.01  # in AUROC
_TELLING = 0.55  # the AUROC above which an output has to do with the labels
_OPPOSED = -0.7  # the correlation below which two outputs behave like the classes of one outcome
_TARGET_ADVICE = "If the outputs are independent findings, pick one with `target`, which counts from 0."


def prediction_in(out: Any, rows: int, select: Select = None, target: int | None = None) -> Tensor:
    """The prediction among what a model returned for so many rows.

    Args:
        out: tensors or arrays, in any nesting of dictionaries, tuples, lists and dataclasses.
        select: a key, a position, a path such as "fusion.logits", or a function of `out`. By default, what is plainly
            the prediction.
        target: the column to keep.

    Returns:
        A tensor (rows, outputs).

    Raises:
        InputError: if `select` or `target` does not fit, or is needed. The message lists the outputs.

    Example:
        >>> out = {"attention": np.ones((2, 5)), "logits": np.array([[0.0, 1, 2], [3, 4, 5]])}
        >>> prediction_in(out, rows=2, target=1).tolist()
        [[1.0], [4.0]]
    """
    part = _selected(out, select)
    arrays = arrays_in(part)
    values = _by_row(arrays[plain_prediction(part, rows, target)], rows)
    return values if target is None else target_column(values, target)


def plain_prediction(out: Any, rows: int, target: int | None = None, features: Iterable[str] = ()) -> str:
    """The path of the one array in `out` that is plainly the prediction, which serves as `select`.

    That is the only array, the only one with a name such as "logits", or the only one with a prediction's shape.

    Args:
        features: the paths of arrays that another output is computed from, where that is known.

    Raises:
        InputError: if there is no such array. The message lists the outputs.

    Example:
        >>> plain_prediction((np.ones((3, 1)), np.ones((3, 8, 8))), rows=3)
        '0'
    """
    arrays = arrays_in(out)
    if not arrays:
        raise InputError(f"The model returned a {type(out).__name__}, in which there is no tensor.")
    if len(arrays) == 1:
        return next(iter(arrays))
    widths = {path: _width(array, rows) for path, array in arrays.items() if array.is_floating_point()}
    fitting = [path for path, width in widths.items() if width > (target or 0)]
    if "logits" in arrays:
        return "logits"
    for names in _NAMES:
        named = [path for path in fitting if path.rpartition(".")[2].lower() in names]
        if len(named) == 1 and not _has_rival(named[0], widths, features):
            return named[0]
        if named:
            raise _unclear(arrays)
    first = next(iter(arrays))
    leads = target is None and 1 <= widths.get(first, 0) <= 2  # as in `return logit, embedding`
    candidates = [path for path in fitting if path not in features or (leads and path == first)]
    if len(candidates) == 1:
        return candidates[0]
    if leads and first not in features and all(widths[path] > 2 for path in candidates if path != first):
        return first
    raise _unclear(arrays)


def arrays_in(out: Any) -> dict[str, Tensor]:
    """Each tensor or array of numbers in `out` as a tensor, by its path. The path of `out` itself is empty."""
    if isinstance(out, Tensor):
        return {"": out}
    if isinstance(out, np.ndarray | pd.DataFrame | pd.Series):
        array = np.asarray(out)
        return {"": torch.tensor(np.ascontiguousarray(array))} if array.dtype.kind in "biuf" else {}
    return {
        f"{key}.{path}" if path else key: array
        for key, part in _parts(out).items()
        for path, array in arrays_in(part).items()
    }


def target_column(values: Any, target: int) -> Any:
    """The column `target` of a tensor or array (rows, outputs), as (rows, 1)."""
    width = values.shape[1] if values.ndim > 1 else 1
    if isinstance(target, bool) or not isinstance(target, Integral) or not 0 <= target < width:
        raise InputError(f"`target` must be from 0 to {width - 1}, as the model has {width} outputs; not {target!r}.")
    return values[:, target : target + 1] if values.ndim > 1 else values


def settled_output(output: Output | None, values: np.ndarray, ends_in_probability: bool = False) -> Output:
    """`output` if it was given, and otherwise "logits", unless the model speaks against that.

    It warns if the values merely all lie between 0 and 1.

    Args:
        values: what the model gives for some training rows: (rows, outputs).
        ends_in_probability: whether its last operation is known to be a sigmoid or a softmax.

    Raises:
        InputError: if `output` is unknown, or was not given for a model that returns probabilities.

    Example:
        >>> settled_output(None, np.array([[-2.0], [0.3]]))
        'logits'
    """
    if output is not None:
        check_output(output)
        return output
    if values.min() < 0 or values.max() > 1 + 1e-6:
        return "logits"
    advice = "Set `output` to 'probabilities', or to 'logits' if that is what they are."
    if ends_in_probability:
        raise InputError(f"The model ends in a sigmoid or softmax, so its outputs are probabilities. {advice}")
    if values.shape[1] > 1 and np.allclose(values.sum(1), 1, atol=0.01):
        raise InputError(f"The model's outputs add up to 1 for every row, as probabilities do. {advice}")
    if len(values) >= _FEWEST_ROWS:
        warnings.warn(f"The model's outputs all lie between 0 and 1, but are read as logits. {advice}", stacklevel=3)
    return "logits"


def check_output(output: str) -> None:
    if output not in ("logits", "probabilities"):
        raise InputError(f"`output` must be 'logits' or 'probabilities', not {output!r}.")


def labels_for(y: np.ndarray, target: int | None) -> np.ndarray:
    """One label a row, from labels that may have a column for each output: `target`'s, or the class if one-hot.

    Raises:
        InputError: if they have several columns, of which none is picked.

    Example:
        >>> labels_for(np.array([[1, 1], [0, 1]]), target=0).tolist()
        [1, 0]
    """
    if y.ndim != 2 or y.shape[1] == 1:
        return y
    if target is not None:
        if target >= y.shape[1]:
            raise InputError(f"`target` is {target}, but the labels have only {y.shape[1]} columns.")
        return y[:, target]
    if np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        return y.argmax(1)
    raise InputError(f"The labels have {y.shape[1]} columns, and are not one class a row. {_TARGET_ADVICE}")


def check_labels(y: np.ndarray, values: np.ndarray, output: Output | None) -> None:
    """Refuse training labels that cannot fit the reading of the outputs as the classes of one outcome.

    Args:
        y: the training rows' labels: (rows,).
        values: the model's outputs for them: (rows, outputs).
        output: as the user gave it. Giving it vouches for two outputs, which then get a warning at most.

    Raises:
        InputError: if the labels are 0 and 1 but the outputs are many, or if two outputs are plainly independent.
    """
    labels = np.ravel(y)
    outputs = values.shape[1]
    if labels.dtype.kind not in "biuf" or set(np.unique(labels).tolist()) != {0, 1}:
        return
    if outputs > 2 and len(labels) >= _FEWEST_ROWS:
        raise too_many_outputs(outputs)
    if outputs != 2 or output == "probabilities" or len(labels) < _FEWEST_ROWS or not np.ptp(values, axis=0).all():
        return
    if finding := _better_alone(values, labels):
        message = f"{finding} {_TARGET_ADVICE}"
        if output is None:
            raise InputError(f"{message} If they are two classes' logits, set `output` to 'logits'.")
        warnings.warn(message, stacklevel=3)


def _better_alone(values: np.ndarray, y: np.ndarray) -> str:
    """A sentence on the one of two logits (rows, 2) that foretells `y` better than their difference; empty if none.

    It must rank the rows clearly better; or, unless the two are opposed, a little better and with a clearly lower loss.
    """
    rows = np.arange(len(y))
    log_odds = np.diff(values)
    are_opposed = np.corrcoef(values.T)[0, 1] < _OPPOSED
    as_classes = area_under_roc(log_odds, y, rows)
    is_swapped = are_opposed and as_classes.value < 0.5  # which is the report's to find
    to_beat = area_under_roc(-log_odds, y, rows) if is_swapped else as_classes
    for column in (0, 1):
        alone = area_under_roc(values[:, [column]], y, rows)
        gain = difference(alone, to_beat)
        saved_loss = mean(log_losses(log_odds, y) - log_losses(values[:, [column]], y), rows)
        fits_better = not are_opposed and gain.value > 0 and saved_loss.low > 0
        if alone.low > _TELLING and (gain.low > _CLEAR_GAIN or fits_better):
            return (
                f"Read as two classes, the model's outputs have an AUROC of {as_classes.value:.2f}, but output "
                f"{column} alone fits the labels better, with {alone.value:.2f}."
            )
    return ""


def check_classes_are_used(y: np.ndarray | None, classes: int, logits: Callable[[], np.ndarray]) -> None:
    """Refuse labels of only 0 and 1 for rows that a model of many classes mostly puts in the others.

    Unlike training rows, these rows may lack a class by chance, so the labels alone do not decide.
    """
    is_suspect = y is not None and classes > 2 and len(y) >= _FEWEST_ROWS and (y.min(), y.max()) == (0, 1)
    if is_suspect and (logits().argmax(1) > 1).mean() > 0.5:
        raise too_many_outputs(classes)


def too_many_outputs(outputs: int) -> InputError:
    return InputError(
        f"The model's {outputs} outputs are read as {outputs} classes, but the labels are only 0 and 1. "
        + _TARGET_ADVICE
    )


def _has_rival(path: str, widths: dict[str, int], features: Iterable[str]) -> bool:
    """Whether a path such as "image.logits" may be one branch's, as an output elsewhere has the same width."""
    within = path.rpartition(".")[0]
    others = [other for other in widths if within and not other.startswith(f"{within}.") and other not in features]
    return any(widths[other] == widths[path] for other in others)


def _selected(out: Any, select: Select) -> Any:
    """The part of `out` that `select` names."""
    if select is None or select == "":
        return out
    if select == FORMAT_1:
        arrays = arrays_in(out)
        return arrays.get("logits", next(iter(arrays.values()), out))
    if callable(select):
        try:
            return select(out)
        except (LookupError, AttributeError, TypeError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"`select` failed ({cause}). {_listing(arrays_in(out))}") from error
    parts = list(_parts(out).values())
    if isinstance(select, int) and -len(parts) <= select < len(parts):
        return parts[select]
    arrays = arrays_in(out)
    if str(select) in arrays:
        return arrays[str(select)]
    if within := {path: array for path, array in arrays.items() if path.startswith(f"{select}.")}:
        return within
    raise InputError(f"`select` is {select!r}, which the model does not return. {_listing(arrays)}")


def _parts(value: Any) -> dict[str, Any]:
    """What a container holds, by key, field or position."""
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    if isinstance(value, tuple | list):
        return dict(zip(map(str, getattr(value, "_fields", range(len(value)))), value, strict=True))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    attributes = getattr(value, "__dict__", {})
    return {name: part for name, part in attributes.items() if isinstance(part, Tensor | np.ndarray)}


def _width(array: Tensor, rows: int) -> int:
    """How many numbers each row has, if the array is a number or a list of numbers a row; else 0."""
    axes = [size for size in array.shape if size != 1]
    if rows == 1:
        return array.numel() if len(axes) <= 1 else 0
    return array.numel() // rows if axes[:1] == [rows] and len(axes) <= 2 else 0


def _by_row(array: Tensor, rows: int) -> Tensor:
    if not _width(array, rows):
        raise InputError(
            f"For {rows} rows the model's prediction has shape {tuple(array.shape)}: expected (rows,) or "
            "(rows, outputs). Say with `select` which part of it is the prediction."
        )
    return array.reshape(rows, -1)


def _unclear(arrays: dict[str, Tensor]) -> InputError:
    return InputError(f"Say with `select` which of the model's outputs is its prediction. {_listing(arrays)}")


def _listing(arrays: dict[str, Tensor]) -> str:
    described = [
        f"{(int(path) if path.isdigit() else path)!r} of shape {tuple(array.shape)}" if path else "one tensor"
        for path, array in arrays.items()
    ]
    more = ", and more" if len(described) > _MOST_LISTED else ""
    return f"It returns: {', '.join(described[:_MOST_LISTED])}{more}."
