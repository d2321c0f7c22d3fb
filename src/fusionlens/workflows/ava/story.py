"""Work out one patient's story: the prediction, the past patients behind it, and what they have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.influence import Anchors
from fusionlens.report.wording import measurement
from fusionlens.workflows.ava.candidates import Candidates
from fusionlens.workflows.ava.explainer import Explainer
from fusionlens.workflows.ava.growth import stages_of, uncharted
from fusionlens.workflows.ava.story_page import Story


@dataclass(frozen=True)
class _Support:
    """What one network's prediction for one row rests on."""

    influence: np.ndarray  # of every training row
    anchors: (
        np.ndarray
    )  # the leading rows of the k most influential training patients, where that influence is positive
    aggregates: dict[str, np.ndarray]  # by method: (1, inputs)
    consensus: tuple[str, ...]  # of the first m inputs of WSHAP, those that were measured in the first anchor


def patient_story(cohort: Cohort, candidates: Candidates, stay: str | int | None = None) -> Story:
    """Explain the best network's prediction for one stay by the past patients who influenced it most.

    Args:
        cohort: the cohort that the networks were trained on.
        candidates: what `train_candidates` gave.
        stay: an id in `cohort.table["id"]`. By default, the test patient at the highest risk.

    Returns:
        The story, which holds patient data. `story.report.save(path)` writes it as a page.

    Raises:
        InputError: if no stay has that id.

    Example:
        >>> from pathlib import Path
        >>> from joblib import parallel_config
        >>> from fusionlens.study.loading import load_study
        >>> from fusionlens.workflows.ava import train_candidates
        >>> from fusionlens.workflows.ingest import build_cohort
        >>> quick = {"data": {"simulated_stays": 100}, "training": {"max_epochs": 1}}
        >>> study = load_study("sepsis", quick | {"pipelines": {"sepsis_ava": {"folds": 0}}})
        >>> cohort = build_cohort(study, Path("work"))
        >>> with parallel_config("sequential"):
        ...     candidates = train_candidates(cohort, study)
        >>> story = patient_story(cohort, candidates, "simulated-000042")
        >>> story.id, list(story.anchors.columns)
        ('simulated-000042', ['outcome', 'influence', 'nearness'])
    """
    rows = cohort.rows_of("test") if stay is None else np.flatnonzero(cohort.table["id"] == str(stay))
    if not len(rows):
        raise InputError("The cohort has no stay with that id. The ids are in `cohort.table['id']`.")
    stages = stages_of(cohort, candidates)
    risks = stages[-1].risk[rows]
    return _story(stages, int(rows[risks.argmax()]))


def example_stories(cohort: Cohort, candidates: Candidates) -> list[Story]:
    """A typical test patient for each kind of right and wrong prediction: the one at the median risk."""
    stages = stages_of(cohort, candidates)
    final = stages[-1]
    test = cohort.rows_of("test")
    stories = []
    for prediction, outcome in ((1, 1), (0, 0), (1, 0), (0, 1)):
        rows = test[(final.predictions[test] == prediction) & (final.y[test] == outcome)]
        if len(rows):
            by_risk = rows[np.argsort(final.risk[rows])]
            stories.append(_story(stages, int(by_risk[len(rows) // 2])))
    return stories


def _story(stages: list[Explainer], row: int) -> Story:
    final = stages[-1]
    cohort = final.cohort
    supports = [_support(stage, row) for stage in stages]
    support = supports[-1]
    has_opponent = support.influence.min() < 0
    opponent = np.array([support.influence.argmin()] if has_opponent else [], dtype=np.int64)

    by_method = final.attributions(np.array([row])) | support.aggregates
    attributions = pd.DataFrame({method: values[0] for method, values in by_method.items()}, list(cohort.inputs))
    own_first = attributions["SHAP"].abs().nlargest(final.settings.m).index
    same_direction = attributions["SHAP"] * attributions["WSHAP"] > 0
    # That an input was not measured can move the risk too, but it is no finding that patients have in common.
    unmeasured = final.head.layout.named(np.asarray(final.missing[[row, *final.train[support.anchors]]].any(axis=0)))
    leading = [name for name in support.consensus if name in own_first and same_direction[name]]

    if len(support.anchors):
        changes = final.counterfactual(row, int(support.anchors[0])).dropna()
    else:
        changes = pd.Series(dtype=float)
    return Story(
        id=cohort.table["id"].iloc[row],
        risk=float(final.risk[row]),
        threshold=float(expit(final.threshold)),
        call=cohort.classes[final.predictions[row]],
        outcome=cohort.classes[final.y[row]],
        in_training=row in final.train,
        anchors=_past_patients(final, row, support, support.anchors),
        opponent=_past_patients(final, row, support, opponent),
        values=_clinical_values(final, [row, *final.train[support.anchors], *final.train[opponent]]),
        attributions=attributions,
        shared=tuple(name for name in leading if name not in unmeasured),
        over_time=_over_time(stages, supports, row),
        counterfactual=changes.to_frame("change"),
        simulated=cohort.simulated,
    )


def _support(stage: Explainer, row: int) -> _Support:
    influence = stage.influence.scores(stage.z[[row]], stage.predictions[[row]], kind="relative")[0]
    patients = stage.cohort.table["patient"].to_numpy()
    influence = np.where(patients[stage.train] == patients[row], 0, influence)  # nobody is their own anchor
    by_influence = np.argsort(-influence, kind="stable")
    is_repeat = pd.Index(patients[stage.train][by_influence]).duplicated()
    top = by_influence[~is_repeat][: stage.settings.k]
    aggregates = stage.aggregates(Anchors(top[None], influence[top][None], stage.y[stage.train[top]][None]))
    sizes = pd.Series(np.abs(aggregates["WSHAP"][0]), list(stage.cohort.inputs))
    leading = sizes[sizes > 0].nlargest(stage.settings.m).index
    unmeasured = stage.head.layout.named(stage.missing[stage.train[top[0]]])
    consensus = tuple(name for name in leading if name not in unmeasured)
    return _Support(influence, top[influence[top] > 0], aggregates, consensus)


def _past_patients(final: Explainer, row: int, support: _Support, positions: np.ndarray) -> pd.DataFrame:
    """The training rows at `positions`, by id, as they bear on the prediction for `row`."""
    rows = final.train[positions]
    total_influence = support.influence[support.anchors].sum() or 1
    columns = {
        "outcome": np.array(final.cohort.classes)[final.y[rows]],
        "influence": support.influence[positions] / total_influence,
        "nearness": final.nearness(row, positions),
    }
    return pd.DataFrame(columns, final.cohort.table["id"].to_numpy()[rows])


def _over_time(stages: list[Explainer], supports: list[_Support], row: int) -> pd.DataFrame:
    is_uncharted = uncharted(stages, np.array([row]))[:, 0]
    lines: dict[int, dict[str, Any]] = {}
    for stage, support, far in zip(stages, supports, is_uncharted, strict=True):
        classes = stage.cohort.classes
        anchor_id, anchor_outcome = "none", ""
        if len(support.anchors):
            anchor_row = stage.train[support.anchors[0]]
            anchor_id = stage.cohort.table["id"].iloc[anchor_row]
            anchor_outcome = classes[stage.y[anchor_row]]
        lines[len(stage.train)] = {
            "risk": stage.risk[row],
            "call": classes[stage.predictions[row]],
            "anchor": anchor_id,
            "outcome": anchor_outcome,
            "consensus": support.consensus,
            "uncharted": bool(far),
        }
    return pd.DataFrame.from_dict(lines, orient="index")


def _clinical_values(final: Explainer, rows: list[int]) -> pd.DataFrame:
    """Inputs by id, as text, with a last column of units. An absent value is NaN."""
    table = final.cohort.table.iloc[rows].set_index("id")
    values = {}
    for name in final.cohort.inputs:
        if name in final.measurements:
            values[name] = table[final.measurements[name]].apply(_as_range, axis=1)
        else:
            values[name] = table[name]
    units = [spec.unit_text() for spec in final.cohort.inputs.values()]
    return pd.DataFrame(values).T.assign(unit=units)


def _as_range(values: pd.Series) -> str | None:
    """One input's numbers as text, or None if all are absent.

    >>> _as_range(pd.Series([88.0, 131.0])), _as_range(pd.Series([37.0, 37.0]))
    ('88 to 131', '37')
    """
    distinct = dict.fromkeys(map(measurement, values.dropna()))
    return " to ".join(distinct) or None
