"""One patient's story: the prediction, the past patients behind it, and what they have in common."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.influence import Anchors
from fusionlens.report.wording import measurement
from fusionlens.study import Input, NumberInput
from fusionlens.workflows.ava.candidates import Candidates
from fusionlens.workflows.ava.explainer import Explainer
from fusionlens.workflows.ava.growth import stages_of, uncharted

if TYPE_CHECKING:
    from fusionlens.report import Report


@dataclass(frozen=True)
class Story:
    """Patient-level data. In a notebook it shows as the patient's page."""

    id: str
    risk: float
    threshold: float
    call: str
    outcome: str
    in_training: bool
    anchors: pd.DataFrame  # by id, the anchor first: outcome, influence (its share), nearness
    opponent: pd.DataFrame  # the same for the past patient who argues most against the call, if any does
    values: pd.DataFrame  # inputs by id, in clinical units: this patient, the anchors, the opponent
    attributions: pd.DataFrame  # inputs by method
    shared: tuple[str, ...]  # among the first m inputs of both the patient and the anchors, pushing the same way
    over_time: pd.DataFrame  # by size of the training set: risk, call, anchor, outcome, consensus, uncharted
    counterfactual: pd.DataFrame  # by input: the change in risk for one standard deviation more in the anchor
    simulated: bool

    @property
    def report(self) -> Report:
        from fusionlens.workflows.ava.story_page import stories_page

        return stories_page([self])

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def patient_story(cohort: Cohort, candidates: Candidates, stay: str | int | None = None) -> Story:
    """The story of the stay with this id; by default, of the test patient at the highest risk."""
    stages = stages_of(cohort, candidates)
    found = cohort.rows_of("test") if stay is None else np.flatnonzero(cohort.table["id"] == str(stay))
    if not len(found):
        raise InputError("The cohort has no stay with that id. The ids are in `cohort.table['id']`.")
    return _story(stages, int(found[stages[-1].risk[found].argmax()]))


def example_stories(cohort: Cohort, candidates: Candidates) -> list[Story]:
    """A typical test patient for each kind of right and wrong call: the one at the median risk."""
    stages = stages_of(cohort, candidates)
    final, test = stages[-1], cohort.rows_of("test")
    kinds = [test[(final.calls[test] == call) & (final.y[test] == y)] for call, y in ((1, 1), (0, 0), (1, 0), (0, 1))]
    return [_story(stages, int(rows[np.argsort(final.risk[rows])[len(rows) // 2]])) for rows in kinds if len(rows)]


def _story(stages: list[Explainer], row: int) -> Story:
    final, rows = stages[-1], np.array([row])
    table, inputs, classes, m = final.cohort.table, final.cohort.inputs, final.cohort.classes, final.settings.m
    ids, outcomes = table["id"].to_numpy()[final.train], np.array(classes)[final.y[final.train]]
    over_time = {}
    for stage, (far,) in zip(stages, uncharted(stages, rows), strict=True):
        scores = _influence_of_others(stage, row)
        order = np.argsort(-scores, kind="stable")[None, : final.settings.k]
        explained = stage.aggregates(Anchors(order, scores[order], stage.y[stage.train][order]))
        helpers = order[scores[order] > 0]
        consensus = pd.Series(np.abs(explained["WSHAP"][0]), inputs).loc[lambda sizes: sizes > 0].nlargest(m).index
        over_time[len(stage.train)] = {
            "risk": stage.risk[row],
            "call": classes[stage.calls[row]],
            "anchor": ids[helpers[0]] if len(helpers) else "none",
            "outcome": outcomes[helpers[0]] if len(helpers) else "",
            "consensus": tuple(consensus),
            "uncharted": bool(far),
        }

    def past(chosen: np.ndarray) -> pd.DataFrame:
        share = scores[chosen] / (scores[helpers].sum() or 1)
        return pd.DataFrame(
            {"outcome": outcomes[chosen], "influence": share, "nearness": final.nearness(row, chosen)}, ids[chosen]
        )

    opponent = np.argsort(scores)[: int(scores.min() < 0)]
    attributions = pd.DataFrame({name: v[0] for name, v in (final.attributions(rows) | explained).items()}, inputs)
    agreed = attributions.index[attributions["SHAP"] * attributions["WSHAP"] > 0]
    own = attributions["SHAP"].abs().nlargest(m).index
    shown = table.iloc[[row, *final.train[helpers], *final.train[opponent]]].set_index("id")
    changes = final.counterfactual(row, int(helpers[0])).dropna() if len(helpers) else pd.Series(dtype=float)
    return Story(
        id=table["id"].iloc[row],
        risk=float(final.risk[row]),
        threshold=float(expit(final.cut)),
        call=classes[final.calls[row]],
        outcome=classes[final.y[row]],
        in_training=row in final.train,
        anchors=past(helpers),
        opponent=past(opponent),
        values=pd.DataFrame({name: _in_units(shown, name, spec) for name, spec in inputs.items()}).T.assign(
            unit=[spec.unit if isinstance(spec, NumberInput) else "" for spec in inputs.values()]
        ),
        attributions=attributions,
        shared=tuple(name for name in consensus if name in own and name in agreed),
        over_time=pd.DataFrame.from_dict(over_time, orient="index"),
        counterfactual=changes.to_frame("change"),
        simulated=final.cohort.simulated,
    )


def _influence_of_others(stage: Explainer, row: int) -> np.ndarray:
    """A training patient would be their own anchor."""
    (scores,) = stage.influence.scores(stage.z[[row]], stage.calls[[row]], kind="relative")
    patients = stage.cohort.table["patient"].to_numpy()
    return np.where(patients[stage.train] == patients[row], 0, scores)


def _in_units(table: pd.DataFrame, name: str, spec: Input) -> pd.Series:
    """Each row's value as text, a range as "88 to 131", and an absent value as NaN."""
    if not isinstance(spec, NumberInput):
        return table[name]

    def spelt(values: pd.Series) -> str | None:
        return " to ".join(dict.fromkeys(map(measurement, values.dropna()))) or None

    return table[spec.fields(name)].apply(spelt, axis=1)
