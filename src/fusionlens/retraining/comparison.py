"""The challenger beside the model in use, on test patients whom neither was trained or tuned on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort, assemble
from fusionlens.errors import InputError
from fusionlens.inputs.imaging.cache import prepare_images
from fusionlens.models import EncodedCohort, Model
from fusionlens.report.wording import listed
from fusionlens.retraining.contender import Contender
from fusionlens.scoring import Scorer
from fusionlens.scoring.drift import measure_drift
from fusionlens.spelling import patient_key
from fusionlens.stats.estimates import Estimate, difference
from fusionlens.study import Input, Study
from fusionlens.workflows.ingest import read_index

_FEWEST_RECENT, _MOST_RECENT = 20, 10_000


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
    study, names = challenger.model.study, tuple(cohort.inputs)
    patterns = list(dict.fromkeys([*((name,) for name in names), *filter(None, study.audit.among(names).patterns)]))
    test = cohort.rows_of("test")
    alone = Comparison(Contender(challenger, challenger.reference.take(test)).calibration(patterns))
    if champion is None:
        return alone
    if champion.model.simulated and not cohort.simulated:
        return replace(alone, notes=("The model in use was made from simulated data, so it sets no standard.",))
    if obstacle := _obstacle(cohort, champion):
        return replace(alone, obstacle=obstacle)
    assert champion.reference
    known = champion.reference.table
    seen = known.loc[known["split"] != "test", "patient"].map(patient_key).unique()
    patients = cohort.table["patient"].iloc[test]
    shared = test[~patients.map(patient_key).isin(seen).to_numpy()]
    table = cohort.table.iloc[shared]
    rarest = min(table.loc[table["label"] == k, "patient"].nunique() for k in range(len(cohort.classes)))
    if rarest < 2:
        return replace(alone, obstacle="Almost no test patients of one class are new to both models.")
    recent, arrived = _recent(cohort, known, study.seed)
    read = np.union1d(shared, recent)
    try:
        rows, notes = _as_champion_reads(cohort.take(read), study, champion.model.fitted.inputs, work)
        encoded = Scorer(champion).encode(rows)
    except InputError as error:
        return replace(alone, obstacle=f"The model in use cannot be run on these patients. {error}")
    old = Contender(champion, encoded.take(np.searchsorted(read, shared)))
    new = Contender(challenger, challenger.reference.take(shared))
    before, after = old.measures(), new.measures()
    paired = Paired(
        pd.DataFrame([{"measure": name, **_pair(before[name], after[name])} for name in after]),
        pd.DataFrame([{"missing": gone, **_pair(old.auroc(gone), new.auroc(gone))} for gone in patterns]),
        patients=table["patient"].nunique(),
        rarest_patients=rarest,
        left_out=patients.nunique() - table["patient"].nunique(),
        labels_reversed=bool(before["auroc"].high < 0.5 < champion.model.results.performance.metrics["auroc"][1]),
    )
    drift = _drift(champion.model.fitted, champion.reference, encoded.take(np.searchsorted(read, recent)))
    return replace(alone, paired=paired, notes=notes, drift=drift, arrived=arrived)


def _recent(cohort: Cohort, known: pd.DataFrame, seed: int) -> tuple[np.ndarray, int]:
    """Rows to look for drift in, and how many have arrived. Among all rows, the old ones would hide a shift in the new.

    Where few or none have arrived, the old ones may have been edited, so those are looked at.
    """
    now, before = (pd.MultiIndex.from_frame(table[["patient", "id"]]) for table in (cohort.table, known))
    arrived = np.flatnonzero(~now.isin(before))
    if len(arrived) < _FEWEST_RECENT:
        arrived, count = np.flatnonzero(cohort.table["split"] != "train"), 0
    else:
        count = len(arrived)
    return np.random.default_rng(seed).permutation(arrived)[:_MOST_RECENT], count


def _drift(model: Model, old: EncodedCohort, new: EncodedCohort) -> pd.DataFrame:
    """Images are compared without the training rows, which an encoder treats differently from all others."""
    z = np.where((old.table["split"] == "train").to_numpy()[:, None], np.nan, old.z)
    encoded = {name: (z[:, part], new.z[:, part]) for name, part in model.layout.slices.items()}
    return measure_drift(model.inputs, old.table, new.table, encoded)


def _obstacle(cohort: Cohort, champion: StoredAudit) -> str:
    if cohort.simulated and not champion.model.simulated:
        return "The challenger was made from simulated data, and the model in use from real data."
    if (classes := champion.model.fitted.classes) != cohort.classes:
        return f"The model in use tells other classes apart: {', '.join(classes)}."
    if champion.reference is None:
        return "The rows of the model in use are not in this data folder, so whom it was trained on is not known."
    return ""


def _as_champion_reads(
    rows: Cohort, study: Study, inputs: dict[str, Input], work: Path
) -> tuple[Cohort, tuple[str, ...]]:
    """The champion gets its own inputs, as it would in use: without one, any challenger might beat it."""
    other = {name: spec for name, spec in inputs.items() if _reading(spec) != _reading(rows.inputs.get(name))}
    if other:
        try:
            index = read_index(study.model_copy(update={"inputs": study.inputs | other}), work)
        except InputError:
            # A column that was renamed or dropped is no obstacle, but an input of another shape is.
            if any(_shape(other[name]) != _shape(rows.inputs[name]) for name in other.keys() & rows.inputs):
                raise
            gone = f"The source no longer has all of {listed(other)} where the model in use read them."
            return _only(rows, inputs), (f"{gone} It is judged on what the study reads now.",)
        table = index.table.set_index("id").reindex(rows.table["id"]).reset_index()
        if table["patient"].tolist() != rows.table["patient"].tolist():
            raise InputError("With its inputs, the source gives other rows.")
        index = replace(
            index, table=table, inputs={name: index.inputs[name] for name in inputs if name in index.inputs}
        )
        rows = assemble(index, prepare_images(index, work / "images"))
    return _only(rows, inputs), ()


def _shape(spec: Input) -> dict[str, object]:
    return spec.model_dump(include={"kind", "columns", "size", "channels"})


def _reading(spec: Input | None) -> object:
    return spec and (_shape(spec), spec.column)


def _only(rows: Cohort, names: dict[str, Input]) -> Cohort:
    return replace(rows, pixels={name: pixels for name, pixels in rows.pixels.items() if name in names})


def _pair(champion: Estimate, challenger: Estimate) -> dict[str, float]:
    change = difference(challenger, champion)
    return champion.columns("champion") | challenger.columns("challenger") | change.columns("change")
