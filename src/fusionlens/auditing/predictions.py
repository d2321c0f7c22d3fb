"""The audit of a model of which only the predictions are known, from Python."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.audit import AuditReport, class_names, report_on
from fusionlens.auditing.left_out_rows import left_out_chapter
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.cohort.assembly import MAX_ROWS
from fusionlens.errors import InputError
from fusionlens.head import Folds, PredictionColumn, Sample
from fusionlens.head.context import as_against, as_dates, as_groups
from fusionlens.head.rows import as_array, as_patients, one_a_row
from fusionlens.sources.labels import Label
from fusionlens.sources.score_columns import read_predictions
from fusionlens.sources.table_files import CellTable
from fusionlens.stats.operating_point import OperatingSetting, ZoneTargets
from fusionlens.study.own_model import PredictionScale


def audit_predictions(
    y: Any,
    risk: Any,
    patients: Any = None,
    groups: Any = None,
    dates: Any = None,
    operating_point: OperatingSetting = "balanced",
    against: Any = None,
    *,
    output: PredictionScale = "probabilities",
    prevalence: float | None = None,
    zones: Mapping[str, float] | None = None,
    benefit_range: tuple[float, float] | None = None,
    classes: Sequence[str] | None = None,
    title: str = "Audit of predictions",
    model_card: Mapping[str, str] | None = None,
    seed: int = 0,
) -> AuditReport:
    """Audit a model from its predictions alone, such as a vendor's risks, on patients whom it was not trained on.

    Every patient is judged, at a threshold that other patients chose. Each argument has a value for each row, as a
    list, an array or a pandas object, and they are matched by position. A row without a label or a prediction is left
    out, with a warning.

    Args:
        y: each row's outcome: 0 or 1, true or false, yes or no, or one of `classes`.
        risk: the probability of the outcome, as a number or as text such as "35%". With more than two classes, a
            column for each class.
        patients: each row's patient, if patients have several rows.
        groups: the subgroups to compare: a data frame, or names to values.
        dates: each row's date, for trends.
        operating_point: "balanced", or a target such as `{"sensitivity": 0.9}`; also `specificity`, `flag_rate`, or a
            fixed `risk`.
        against: clinical scores or other models' predictions to compare with, in the form of `groups`. They may be on
            any scale, run the other way, and have gaps.
        output: what `risk` holds: "probabilities", "percent" or "logits".
        prevalence, zones, benefit_range, classes, title, model_card, seed: as for `audit`.

    Returns:
        The report. `.save("report.html")` writes it, `.summary` has its figures, and `.results` each answer in full.

    Raises:
        InputError: if the lengths differ, a value cannot be read, a risk lies outside 0 to 1, or a class has fewer
            than two patients.

    Example:
        >>> import fusionlens as fl
        >>> rng = np.random.default_rng(0)
        >>> risk = rng.uniform(0, 0.5, 2000)
        >>> report = fl.audit_predictions(rng.random(2000) < 1.25 * risk, risk)
        >>> [warning["kind"] for warning in report.summary["warnings"]]
        ['miscalibrated']
    """
    settings = QuestionSettings(
        prevalence=prevalence, zones=ZoneTargets.of(zones), benefit_range=benefit_range, seed=seed
    )
    _require_one_order(y=y, risk=risk, patients=patients, groups=groups, dates=dates, against=against)
    predictions = _as_predictions(risk, output)
    count = len(predictions)
    names = class_names(classes, max(predictions.shape[1], 2))
    labels = _as_labels(y, count, names)
    patient_codes = as_patients(patients, count)

    kept = ~np.isnan(predictions).any(axis=1) & ~np.isnan(labels)
    if not kept.any():
        raise InputError("No row has both a label in `y` and a prediction in `risk`.")
    sample = Sample(
        z=predictions[kept],
        y=labels[kept],
        patients=patient_codes[kept],
        groups=_kept(as_groups(groups, count), kept),
        against=_kept(as_against(against, count), kept),
        dates=_kept(as_dates(dates, count), kept),
    )
    head = PredictionColumn(
        classes=len(names), output="logits" if output == "logits" else "probabilities", operating_point=operating_point
    )
    further = []
    if not kept.all():
        further.append(left_out_chapter(privacy.rows_text(~kept, patient_codes), "no prediction or no label"))
    return report_on(Folds.across(head, sample, seed=seed), settings, names, title, model_card, further)


def _kept(rows: Any, kept: np.ndarray) -> Any:
    return None if rows is None else rows[kept]


def _require_one_order(**arguments: Any) -> None:
    """Pandas objects with the same index in two orders could be meant to match by position or by index."""
    indexes = []
    for name, argument in arguments.items():
        parts = argument.values() if isinstance(argument, Mapping) else [argument]
        indexes += [(name, part.index) for part in parts if isinstance(part, pd.Series | pd.DataFrame)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise InputError(
                f"`{first_name}` and `{name}` have the same index in different orders. Line them up with `.reindex`, "
                "or pass `.to_numpy()` if they match by position."
            )


def _cells(columns: pd.DataFrame, argument: str) -> CellTable:
    """Values as a table's cells, so that they are read as a study's are. Messages count rows from 0."""
    return CellTable(columns.infer_objects(), f"`{argument}`", keep_empty_rows=True)


def _as_predictions(risk: Any, output: PredictionScale) -> np.ndarray:
    """(rows, columns), with NaN for a gap."""
    if output not in get_args(PredictionScale):
        raise InputError(f"`output` must be one of {', '.join(get_args(PredictionScale))}, not {output!r}.")
    values = as_array(risk)
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"`risk` has shape {values.shape}: expected a value for each row, or (rows, classes).")
    if len(values) > MAX_ROWS:
        raise InputError(f"`risk` has {len(values):,} rows; the limit is {MAX_ROWS:,}.")
    columns = pd.DataFrame(values)
    columns.columns = ["risk"] if columns.shape[1] == 1 else [f"column {place}" for place in columns]
    if output != "logits" and columns.isin([np.inf, -np.inf]).any(axis=None):
        raise InputError("`risk` holds infinite values.")
    table = _cells(columns, "risk")
    return np.column_stack([read_predictions(table, column, output) for column in columns])


def _as_labels(y: Any, count: int, classes: tuple[str, ...]) -> np.ndarray:
    """Each row's class from 0, with NaN for a gap. Text names one of `classes`, or says yes or no."""
    table = _cells(pd.DataFrame({"y": one_a_row(y, count, "labels in `y`")}), "y")
    numbered = Label(column="y", classes=tuple(map(str, range(len(classes)))))
    for label in (Label(column="y", classes=classes, allow_unused=True), numbered):
        try:
            return label.read(table, pd.Series(range(count)), ()).to_numpy(float, na_value=np.nan)
        except InputError:
            continue
    numbers = "0 or 1, true or false, yes or no" if len(classes) == 2 else f"a number from 0 to {len(classes) - 1}"
    raise InputError(
        f"`y` must be {numbers}, or one of the names in `classes`, and every class must occur. With more than two "
        "classes, `risk` needs a column for each."
    )
