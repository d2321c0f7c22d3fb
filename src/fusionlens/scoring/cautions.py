"""What is wrong with each row's inputs: a value that cannot be right, a shift of the whole batch, or a gap."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from fusionlens.auditing.stored import AuditedModel
from fusionlens.inputs.category import UNSEEN
from fusionlens.models import EncodedCohort
from fusionlens.models.norms import observed_inputs
from fusionlens.report.blocks import WarningKind
from fusionlens.report.wording import listed

_MOST_SENTENCES = 3  # on one row's faults
_MOST_GAPS_NAMED = 3  # in a sentence
_USUAL_SHARE = 0.01  # of right rows, that are out of range or have a rare category
_FALSE_ALARMS = 0.05  # of batches with that share

Fault = tuple[int, str, str]  # a row's position, the input, and the reason in a sentence


def input_faults(model: AuditedModel, encoded: EncodedCohort) -> Iterator[Fault]:
    """Each value that its input's norm refuses; none for a model that was stored without norms."""
    for rows in observed_inputs(model.fitted, encoded) if model.norms else ():
        for row, reason in model.norms[rows.name].faults(rows):
            yield row, rows.name, reason


def unchecked_inputs(model: AuditedModel, encoded: EncodedCohort) -> dict[str, str]:
    """For each input that some rows have and whose values cannot be checked, the reason, to follow "as"."""
    if not model.norms:
        return {}
    inputs = [rows for rows in observed_inputs(model.fitted, encoded) if not rows.absent.all()]
    reasons = {rows.name: model.norms[rows.name].limitation(rows) for rows in inputs}
    return {name: reason for name, reason in reasons.items() if reason}


def are_many(rows: pd.Series | np.ndarray) -> bool:
    """Whether a mask has more rows than a right batch has by chance: over twice the usual share, and surely over it.

    >>> [are_many(np.arange(size) < count) for count, size in ((1, 5), (1, 30), (2, 30), (19, 1000))]
    [True, False, True, False]
    """
    chance = bdtrc(rows.sum() - 1, len(rows), _USUAL_SHARE)
    return bool(rows.mean() > 2 * _USUAL_SHARE and chance < _FALSE_ALARMS)


def problem_warning(problems: pd.Series) -> WarningKind | None:
    """The kind of warning for the rows' `problem`. A few rare categories are none, as right batches have them."""
    has_problem = problems != ""
    is_unread = has_problem & ~problems.str.startswith(UNSEEN)  # what could not be read is listed first
    return "input" if is_unread.any() or are_many(has_problem) else None


def caution_columns(
    model: AuditedModel, encoded: EncodedCohort, faults: Iterable[Fault], shifts: pd.DataFrame | None
) -> pd.DataFrame:
    """The columns `out_of_range_inputs`, `shifted_inputs`, `gaps` and `caution` of the scores."""
    names: dict[int, dict[str, None]] = defaultdict(dict)
    sentences: dict[int, list[str]] = defaultdict(list)
    for row, name, reason in faults:
        names[row][name] = None
        if len(sentences[row]) < _MOST_SENTENCES:
            sentences[row].append(reason)

    gaps = _gaps(model, encoded)
    for row, columns in gaps.items():
        named = columns if len(columns) <= _MOST_GAPS_NAMED else [columns[0], f"{len(columns) - 1:,} other columns"]
        sentences[row].append(f"Part of an input is empty, so the model had to do without {listed(named)}.")

    shifted = [] if shifts is None else list(shifts.index[shifts["shifted"]])
    batch_caution = f"In this whole batch, {listed(shifted)} {'is' if len(shifted) == 1 else 'are'} unlike in training."
    rows = pd.RangeIndex(len(encoded.z))
    caution = _joined(sentences, " ", rows)
    return pd.DataFrame(
        {
            "out_of_range_inputs": _joined(names, ", ", rows),
            "shifted_inputs": ", ".join(shifted),
            "gaps": _joined(gaps, ", ", rows),
            "caution": (caution + " " + batch_caution).str.lstrip() if shifted else caution,
        }
    )


def _gaps(model: AuditedModel, encoded: EncodedCohort) -> dict[int, list[str]]:
    """By row, the empty columns of the inputs that it has."""
    gaps = defaultdict(list)
    for name, spec in model.fitted.inputs.items():
        empty = spec.gaps(name, encoded.table)
        columns = empty.columns.tolist()
        for row, column in zip(*np.nonzero(empty.to_numpy()), strict=True):
            gaps[row].append(columns[column])
    return gaps


def _joined(parts: dict[int, list[str]] | dict[int, dict[str, None]], joint: str, rows: pd.Index) -> pd.Series:
    return pd.Series({row: joint.join(texts) for row, texts in parts.items()}, dtype="str").reindex(rows, fill_value="")
