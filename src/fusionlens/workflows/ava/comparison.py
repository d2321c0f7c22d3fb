"""Does aggregating past patients' attributions explain better than plain SHAP and IG?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from fusionlens import privacy
from fusionlens.attribution import importance
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.influence import Anchors, quality
from fusionlens.influence.explanations import AGGREGATED, PLAIN
from fusionlens.influence.function import InfluenceKind
from fusionlens.models import FittedModel
from fusionlens.progress import progress
from fusionlens.stats.estimates import mean, rate
from fusionlens.workflows.ava.candidates import NOISE, RACE, Candidates, with_decoys
from fusionlens.workflows.ava.explainer import Explainer
from fusionlens.workflows.ava.settings import AvaSettings

RANDOM = "random"
ALL_MODELS = "all six"
EXPLAINING_METHODS = (*PLAIN, *AGGREGATED)
METHODS = (*EXPLAINING_METHODS, RANDOM)
MOST_DELETED = 10  # inputs, in a deletion curve
COUNTERFACTUALS = 100  # test rows

Places = dict[str, np.ndarray]  # by method: (rows, inputs), 0 for the input ranked first


@dataclass(frozen=True)
class ExplanationComparison:
    """How well each method explains. It holds no patient rows. An estimate `x` has `x_low` and `x_high` beside it."""

    explained: int  # test rows
    unsupported: int  # of them, with no training row of positive influence
    gold: tuple[str, ...]
    scores: pd.DataFrame  # model, method, recall, faithfulness
    gains: pd.DataFrame  # aggregate, plain, recall, faithfulness: the differences, over all six models
    decoys: pd.DataFrame  # input, method, rank, among
    # The rest describe the best model.
    importance: dict[str, float]  # each input's share, as in every other study
    by_size: pd.DataFrame  # method, m, recall
    deletion: pd.DataFrame  # method, deleted, change
    method_ranks: pd.DataFrame  # methods by ranks: the share of resamples
    input_ranks: pd.DataFrame  # inputs by ranks, over all methods but the random one
    anchors: pd.DataFrame  # by kind of influence: contrary, nearness, distinct, recall, faithfulness
    counterfactual: pd.DataFrame  # by input: the size of the change in risk


def compare_explanations(cohort: Cohort, candidates: Candidates) -> ExplanationComparison:
    """Explain the test patients by every method under every network, and measure recall and faithfulness.

    Raises:
        InputError: if there is no gold set, or the explained patients are a small group.
    """
    settings, seed = candidates.settings, candidates.seed
    explainers = {name: Explainer(model, cohort, settings, seed) for name, model in candidates.models.items()}
    best = explainers[candidates.best]
    best.require_enough_explained()
    patients = best.patients(best.explained)
    names = list(cohort.inputs)
    tree_order = quality.gold_order(best.z[best.train], best.y[best.train], best.head.layout, seed=seed)
    gold = tree_order[: settings.m]
    if not len(gold):
        raise InputError("A decision tree finds no split in the training rows, so there is no gold set.")

    decoyed = with_decoys(cohort, seed)
    jobs = [delayed(_places)(model, cohort, settings, seed) for model in candidates.models.values()]
    jobs.append(delayed(_places)(candidates.decoyed, decoyed, settings, seed))
    results = Parallel(n_jobs=-1, return_as="generator")(jobs)
    *places_by_model, decoyed_places = progress(results, "Explaining", len(jobs))
    places = dict(zip(explainers, places_by_model, strict=True))
    row_scores = {name: _row_scores(explainers[name], places[name], gold) for name in explainers}
    row_scores[ALL_MODELS] = pd.concat(row_scores.values()).groupby(level=0).mean()

    best_places = places[candidates.best]
    anchors = best.anchors(best.explained)
    rng = np.random.default_rng(seed)
    input_ranks = _input_ranks(best_places, names, rng)
    method_ranks = _method_ranks(row_scores[candidates.best], rng)
    kinds: list[InfluenceKind] = ["relative", "raw"]
    return ExplanationComparison(
        explained=len(best.explained),
        unsupported=int((anchors.influence[:, 0] <= 0).sum()),
        gold=tuple(names[position] for position in gold),
        scores=_mean_scores(row_scores, patients),
        gains=_gains(row_scores[ALL_MODELS], patients),
        decoys=_decoy_ranks(decoyed_places, list(decoyed.inputs), patients),
        importance=_importance(best),
        by_size=_recall_by_size(best_places, tree_order, patients),
        deletion=_deletion_curves(best, best_places, patients),
        method_ranks=method_ranks,
        input_ranks=input_ranks,
        anchors=pd.DataFrame([_describe_anchors(best, kind, gold) for kind in kinds], index=kinds),
        counterfactual=_counterfactuals(best, anchors),
    )


def _places(model: FittedModel, cohort: Cohort, settings: AvaSettings, seed: int) -> Places:
    """How each method ranks the inputs of each explained row."""
    explainer = Explainer(model, cohort, settings, seed)
    values = explainer.attributions(explainer.explained)
    values |= explainer.aggregates(explainer.anchors(explainer.explained))
    values[RANDOM] = np.zeros_like(values["SHAP"])  # ties fall at random
    rng = np.random.default_rng(seed)
    return {method: quality.places_of(values[method], rng) for method in METHODS}


def _row_scores(explainer: Explainer, places: Places, gold: np.ndarray) -> pd.DataFrame:
    """Each explained row's scores, under (method, measure). Faithfulness is the mean of the first m deletions."""
    z = explainer.z[explainer.explained]
    columns = {}
    for method, method_places in places.items():
        columns[method, "recall"] = quality.recall(method_places, gold)
        columns[method, "faithfulness"] = quality.deletion(explainer.head, z, method_places, len(gold)).mean(1)
    return pd.DataFrame(columns)


def _column_means(table: pd.DataFrame, patients: np.ndarray) -> dict[str, float]:
    """The mean of each column, with its interval."""
    cells: dict[str, float] = {}
    for name in table:
        cells |= mean(table[name].to_numpy(), patients).columns(name)
    return cells


def _mean_scores(row_scores: dict[str, pd.DataFrame], patients: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": model, "method": method, **_column_means(scores[method], patients)}
        for model, scores in row_scores.items()
        for method in METHODS
    )


def _gains(scores: pd.DataFrame, patients: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"aggregate": aggregate, "plain": plain, **_column_means(scores[aggregate] - scores[plain], patients)}
        for aggregate in AGGREGATED
        for plain in PLAIN
    )


def _decoy_ranks(places: Places, names: list[str], patients: np.ndarray) -> pd.DataFrame:
    lines = []
    for position, name in enumerate(names):
        if name not in (NOISE, RACE):
            continue
        for method in EXPLAINING_METHODS:
            rank = mean(places[method][:, position] + 1.0, patients)
            lines.append({"input": name, "method": method, "among": len(names), **rank.columns("rank")})
    return pd.DataFrame(lines)


def _recall_by_size(places: Places, tree_order: np.ndarray, patients: np.ndarray) -> pd.DataFrame:
    lines = []
    for method in METHODS:
        for m in range(1, len(tree_order) + 1):
            recall = mean(quality.recall(places[method], tree_order[:m]), patients)
            lines.append({"method": method, "m": m, **recall.columns("recall")})
    return pd.DataFrame(lines)


def _deletion_curves(explainer: Explainer, places: Places, patients: np.ndarray) -> pd.DataFrame:
    z = explainer.z[explainer.explained]
    most = min(MOST_DELETED, len(explainer.cohort.inputs))
    lines = []
    for method in METHODS:
        curves = quality.deletion(explainer.head, z, places[method], most)
        for deleted, changes in enumerate(curves.T, 1):
            lines.append({"method": method, "deleted": deleted, **mean(changes, patients).columns("change")})
    return pd.DataFrame(lines)


def _input_ranks(places: Places, names: list[str], rng: np.random.Generator) -> pd.DataFrame:
    distributions = [quality.rank_distribution(len(names) - places[method], rng) for method in EXPLAINING_METHODS]
    return pd.DataFrame(np.mean(distributions, axis=0), names).rename(columns=str)


def _method_ranks(scores: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    recalls = scores.xs("recall", axis=1, level=1)
    return pd.DataFrame(quality.rank_distribution(recalls.to_numpy(), rng), list(recalls)).rename(columns=str)


def _importance(explainer: Explainer) -> dict[str, float]:
    rows = explainer.cohort.rows_of("validation")
    result = importance(
        explainer.head,
        explainer.z[rows],
        explainer.y[rows],
        patients=explainer.patients(rows),
        missing=explainer.missing[rows],
        seed=explainer.seed,
    )
    return result.table["share"].to_dict()


def _describe_anchors(explainer: Explainer, kind: InfluenceKind, gold: np.ndarray) -> dict[str, float]:
    """What sort of patients this kind of influence picks, and how WSHAP does with them."""
    rows = explainer.explained
    patients = explainer.patients(rows)
    anchors = explainer.anchors(rows, kind)
    first_anchors = anchors.rows[:, 0]
    contrary = rate(anchors.labels[:, 0] != explainer.predictions[rows], patients).columns("contrary")
    if privacy.is_small(explainer.patient_count(explainer.train[first_anchors])):
        contrary = dict.fromkeys(contrary, np.nan)  # it would tell those few patients' outcomes
    nearness = [explainer.nearness(row, anchor) for row, anchor in zip(rows, anchors.rows[:, :1], strict=True)]
    places = quality.places_of(explainer.aggregates(anchors)["WSHAP"], np.random.default_rng(explainer.seed))
    scores = _row_scores(explainer, {"WSHAP": places}, gold)["WSHAP"]
    return {
        "distinct": len(set(first_anchors)),
        **contrary,
        **mean(np.concatenate(nearness), patients).columns("nearness"),
        **_column_means(scores, patients),
    }


def _counterfactuals(explainer: Explainer, anchors: Anchors) -> pd.DataFrame:
    """The mean size of the change in risk, for each input that was measured in enough different anchors."""
    sample = np.random.default_rng(explainer.seed).permutation(len(anchors.rows))[:COUNTERFACTUALS]
    rows = explainer.explained[sample]
    first_anchors = anchors.rows[sample, 0]
    sizes = pd.DataFrame(map(explainer.counterfactual, rows, first_anchors.tolist())).abs()
    lines = {}
    for name in sizes:
        measured = sizes[name].notna().to_numpy()
        test_patients = explainer.patient_count(rows[measured])
        anchor_patients = explainer.patient_count(explainer.train[first_anchors[measured]])
        if min(test_patients, anchor_patients) >= privacy.SMALLEST_GROUP:
            lines[name] = mean(sizes[name].to_numpy(), explainer.patients(rows), measured).columns("change")
    return pd.DataFrame.from_dict(lines, orient="index", columns=["change", "change_low", "change_high"])
