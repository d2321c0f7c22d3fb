"""The challenger beside the model in use, on test patients whom neither was trained or tuned on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.retraining.champion_rows import as_champion_reads
from fusionlens.retraining.contender import Contender
from fusionlens.scoring import Scorer
from fusionlens.scoring.drift import measure_drift
from fusionlens.scoring.overlap import has_known_id
from fusionlens.stats.estimates import Estimate, difference

_FEWEST_RECENT = 20  # rows that must have arrived for drift to be looked for among them alone
_MOST_RECENT = 10_000


@dataclass(frozen=True)
class Paired:
    """Each table has `champion`, `challenger` and their `change`, all with `_low` and `_high`.

    Attributes:
        overall: a row for each `measure`, with the inputs as they were recorded.
        without: a row for each tuple of inputs taken away (`missing`): the AUROC.
        left_out: the test patients whom the champion was trained or tuned on.
    """

    overall: pd.DataFrame
    without: pd.DataFrame
    patients: int
    rarest_patients: int
    left_out: int
    labels_reversed: bool  # the champion, which was better than chance in its own audit, is now worse than chance


@dataclass(frozen=True)
class Comparison:
    """Aggregates only.

    Attributes:
        calibration: the challenger's `error`, with `low` and `high`, by what is `missing`: first nothing.
        paired: None if there is no model in use, or an `obstacle` to comparing with it.
        drift: as from `measure_drift`, in the rows that have `arrived` since; if none have, in the old rows.
    """

    calibration: pd.DataFrame
    paired: Paired | None = None
    obstacle: str = ""
    notes: tuple[str, ...] = ()
    drift: pd.DataFrame | None = None
    arrived: int = 0


def compare(cohort: Cohort, challenger: StoredAudit, champion: StoredAudit | None, work: Path) -> Comparison:
    """`challenger` was made from `cohort`. `work` is for reading inputs that only the champion takes."""
    assert challenger.reference
    study = challenger.model.study
    named_patterns = [pattern for pattern in study.audit.among(cohort.inputs).patterns if pattern]
    patterns = list(dict.fromkeys([*((name,) for name in cohort.inputs), *named_patterns]))
    test = cohort.rows_of("test")
    alone = Comparison(Contender(challenger, challenger.reference.take(test)).calibration(patterns))
    if champion is None:
        return alone
    if champion.model.simulated and not cohort.simulated:
        return replace(alone, notes=("The model in use was made from simulated data, so it sets no standard.",))
    if obstacle := _obstacle(cohort, champion):
        return replace(alone, obstacle=obstacle)

    assert champion.reference
    test_table = cohort.table.iloc[test]
    shared = test[~has_known_id(test_table, champion.reference)]
    table = cohort.table.iloc[shared]
    rarest = min(table.loc[table["label"] == label, "patient"].nunique() for label in range(len(cohort.classes)))
    if rarest < 2:
        return replace(alone, obstacle="Almost no test patients of one class are new to both models.")

    recent, arrived = _recent(cohort, champion.reference.table, study.seed)
    wanted = np.union1d(shared, recent)
    try:
        rows, notes = as_champion_reads(cohort.take(wanted), study, champion.model.fitted.inputs, work)
        encoded = Scorer(champion).encode(rows)
    except InputError as error:
        return replace(alone, obstacle=f"The model in use cannot be run on these patients. {error}")

    old = Contender(champion, encoded.take(np.searchsorted(wanted, shared)))
    new = Contender(challenger, challenger.reference.take(shared))
    before, after = old.measures(), new.measures()
    _, lowest_in_own_audit, _ = champion.model.results.performance.of_kept_model.metrics["auroc"]
    paired = Paired(
        overall=pd.DataFrame([{"measure": name, **_pair(before[name], after[name])} for name in after]),
        without=pd.DataFrame([{"missing": gone, **_pair(old.auroc(gone), new.auroc(gone))} for gone in patterns]),
        patients=table["patient"].nunique(),
        rarest_patients=rarest,
        left_out=test_table["patient"].nunique() - table["patient"].nunique(),
        labels_reversed=bool(before["auroc"].high < 0.5 < lowest_in_own_audit),
    )
    drift = measure_drift(champion.model.fitted, champion.reference, encoded.take(np.searchsorted(wanted, recent)))
    return replace(alone, paired=paired, notes=notes, drift=drift, arrived=arrived)


def _recent(cohort: Cohort, known: pd.DataFrame, seed: int) -> tuple[np.ndarray, int]:
    """Rows to look for drift in, and how many have arrived. Among all rows, the old ones would hide a shift in the new.

    Where few or none have arrived, the old ones may have been edited, so those are looked at.
    """
    now = pd.MultiIndex.from_frame(cohort.table[["patient", "id"]])
    before = pd.MultiIndex.from_frame(known[["patient", "id"]])
    rows = np.flatnonzero(~now.isin(before))
    arrived = len(rows)
    if arrived < _FEWEST_RECENT:
        rows = np.flatnonzero(cohort.table["split"] != "train")
        arrived = 0
    return np.random.default_rng(seed).permutation(rows)[:_MOST_RECENT], arrived


def _obstacle(cohort: Cohort, champion: StoredAudit) -> str:
    """Why no fair comparison can be made; empty if one can."""
    if cohort.simulated and not champion.model.simulated:
        return "The challenger was made from simulated data, and the model in use from real data."
    if (classes := champion.model.fitted.classes) != cohort.classes:
        return f"The model in use tells other classes apart: {', '.join(classes)}."
    if champion.reference is None:
        return "The rows of the model in use are not in this data folder, so whom it was trained on is not known."
    return ""


def _pair(champion: Estimate, challenger: Estimate) -> dict[str, float]:
    change = difference(challenger, champion)
    return champion.columns("champion") | challenger.columns("challenger") | change.columns("change")
