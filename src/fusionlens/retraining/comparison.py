"""The challenger beside the model in use, on test patients whom neither was trained or tuned on."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.models import EncodedCohort
from fusionlens.performance.utility import net_benefit, net_benefit_gain
from fusionlens.retraining.champion_rows import as_champion_reads
from fusionlens.retraining.collapse import Collapse, Refusals, has_collapsed, refusals
from fusionlens.retraining.contender import Contender
from fusionlens.retraining.group_changes import GroupChanges, Outputs, flagging_as_many, group_changes, pair
from fusionlens.scoring import Scorer
from fusionlens.scoring.drift import measure_drift
from fusionlens.scoring.overlap import has_known_id
from fusionlens.stats.estimates import area_under_roc, measure_predictions
from fusionlens.stats.operating_point import OperatingPoint
from fusionlens.stats.population import Population
from fusionlens.stats.prevalence import Triple

_FEWEST_RECENT = 20  # rows that must have arrived for drift to be looked for among them alone
_MOST_RECENT = 10_000


@dataclass(frozen=True)
class Paired:
    """Each table has `champion`, `challenger` and their `change`, all with `_low` and `_high`.

    Attributes:
        overall: a row for each `measure`, with the inputs as they were recorded.
        without: a row for each tuple of inputs taken away (`missing`): the AUROC.
        left_out: the test patients whom the champion was trained or tuned on.
        flags: what the gates judge of the predictions, with the champion at the challenger's operating point: a row
            for `balanced_accuracy` and, with two classes, for `net_benefit` over the prevalence.
        risk_of_acting: the risk that prices a false alarm in that net benefit.
        points: with two classes, the operating points of the champion and of the challenger.
        groups: the changes within subgroups; None if the study names none.
        collapse: None unless the champion does far worse than in its audit.
        refusals: by the champion, of the rows in which drift is looked for.
    """

    overall: pd.DataFrame
    without: pd.DataFrame
    patients: int
    rarest_patients: int
    left_out: int
    labels_reversed: bool  # the champion, which was better than chance in its own audit, is now worse than chance
    flags: pd.DataFrame | None = None
    risk_of_acting: float | None = None
    points: tuple[OperatingPoint, ...] = ()
    groups: GroupChanges | None = None
    collapse: Collapse | None = None
    refusals: Refusals = field(default_factory=Refusals)

    @property
    def point_has_moved(self) -> bool:
        """Whether the study asks for another operating point than the champion's."""
        return len(set(self.points)) > 1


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


class ChampionRows(NamedTuple):
    """A challenger's whole cohort as the champion encodes it, and the notes of `as_champion_reads`."""

    encoded: EncodedCohort
    notes: tuple[str, ...]


def compare(
    cohort: Cohort,
    challenger: StoredAudit,
    champion: StoredAudit | None,
    work: Path,
    at_hand: ChampionRows | None = None,
) -> Comparison:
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
        if at_hand:
            encoded, notes = at_hand.encoded.take(wanted), at_hand.notes
        else:
            rows, notes = as_champion_reads(cohort.take(wanted), study, champion.model.fitted.inputs, work)
            encoded = Scorer(champion).encode(rows)
    except InputError as error:
        return replace(alone, obstacle=f"The model in use cannot be run on these patients. {error}")

    def champion_on(rows: np.ndarray) -> EncodedCohort:
        return encoded.take(np.searchsorted(wanted, rows))

    old = Contender(champion, champion_on(shared))
    new = Contender(challenger, challenger.reference.take(shared))
    before, after = old.measures(), new.measures()
    audited = champion.model.results.performance
    _, lowest_in_own_audit, _ = audited.of_kept_model.metrics["auroc"]
    collapse = None
    if has_collapsed(audited, before["auroc"].triple):
        collapse = Collapse(audited.metrics["auroc"], before["auroc"].triple, after["auroc"].triple, in_new_rows=False)
    if arrived:  # among all the test rows, the old ones would hide a collapse in the new
        unseen = recent[~has_known_id(cohort.table.iloc[recent], champion.reference)]
        now = _auroc(champion, champion_on(unseen))
        if now and has_collapsed(audited, now):
            rival = _auroc(challenger, challenger.reference.take(np.intersect1d(unseen, shared)))
            if rival or not collapse:
                collapse = Collapse(audited.metrics["auroc"], now, rival, in_new_rows=True)
    paired = Paired(
        overall=pd.DataFrame([{"measure": name, **pair(before[name], after[name])} for name in after]),
        without=pd.DataFrame([{"missing": gone, **pair(old.auroc(gone), new.auroc(gone))} for gone in patterns]),
        patients=table["patient"].nunique(),
        rarest_patients=rarest,
        left_out=test_table["patient"].nunique() - table["patient"].nunique(),
        labels_reversed=bool(before["auroc"].high < 0.5 < lowest_in_own_audit),
        collapse=collapse,
        refusals=refusals(champion, champion_on(recent)),
    )
    groups = challenger.reference.take(shared).sample(subgroups=study.subgroups).groups
    paired = _with_flags(paired, old, new, groups, study.audit.prevalence)
    drift = measure_drift(champion.model.fitted, champion.reference, champion_on(recent))
    return replace(alone, paired=paired, notes=notes, drift=drift, arrived=arrived)


def _with_flags(
    paired: Paired, old: Contender, new: Contender, groups: pd.DataFrame | None, prevalence: float | None
) -> Paired:
    """Add what the predictions come to, overall and in each subgroup, like for like.

    Where the threshold stands is the user's choice, and no merit of a model. So the champion is moved to the
    challenger's operating point. Two equal models still meet a target at thresholds that differ by chance, so for
    subgroups, and for balanced accuracy where that is not the aim, the champion flags as many rows as the challenger.
    """
    y, patients = new.rows.labels, new.rows.patients
    point = new.head.operating_point
    is_binary = new.head.classes == 2
    at_point = as_many = old.predictions
    if is_binary:
        margins = old.logits[:, 0] - old.cuts_at(point)
        at_point = old.predictions if point == old.head.operating_point else (margins >= 0).astype(np.int64)
        count = int(new.predictions.sum())
        as_many = at_point if at_point.sum() == count else flagging_as_many(margins, count)
    before, after = (
        measure_predictions(predictions, y, patients, is_binary)["balanced_accuracy"]
        for predictions in (at_point if point.kind == "balanced" else as_many, new.predictions)
    )
    lines = [{"measure": "balanced_accuracy", **pair(before, after)}]
    if is_binary:
        population = Population(y, patients, prevalence)
        risk = new.risk_of_acting(population.prevalence)
        lines.append({"measure": "net_benefit", **benefit_cells(at_point, new.predictions, population, risk)})
        paired = replace(paired, risk_of_acting=risk, points=(old.head.operating_point, point))
    if groups is not None:
        changes = group_changes(Outputs(old.logits, as_many), Outputs(new.logits, new.predictions), y, patients, groups)
        paired = replace(paired, groups=changes)
    return replace(paired, flags=pd.DataFrame(lines))


def benefit_cells(
    champion: np.ndarray, challenger: np.ndarray, population: Population, risk: float
) -> dict[str, float]:
    """The net benefit of two models' predictions and its change, each as a share of a perfect model's."""
    cells = pair(
        net_benefit(champion, population, risk),
        net_benefit(challenger, population, risk),
        net_benefit_gain(challenger, champion, population, risk),
    )
    return {name: value / population.prevalence for name, value in cells.items()}


def _auroc(audit: StoredAudit, encoded: EncodedCohort) -> Triple | None:
    """A model's AUROC on rows that it encoded; None unless every class has enough patients to be described."""
    head = audit.model.head
    sizes = encoded.table.groupby("label")["patient"].nunique()
    if len(sizes) < head.classes or sizes.min() < privacy.SMALLEST_GROUP:
        return None
    rows = head.rows_of(encoded.sample())
    return area_under_roc(head.logits(rows.z), rows.labels, rows.patients).triple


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
