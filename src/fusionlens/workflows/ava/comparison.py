"""Does aggregating past patients' attributions explain better than plain SHAP and IG?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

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

RANDOM, ALL_MODELS = "random", "all six"
METHODS = (*PLAIN, *AGGREGATED, RANDOM)
MOST_DELETED, COUNTERFACTUALS = 10, 100

Places = dict[str, np.ndarray]  # by method: (rows, inputs), 0 for the input ranked first


@dataclass(frozen=True)
class Comparison:
    """Aggregates only. An estimate `x` has its interval in `x_low` and `x_high`."""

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


def compare_explanations(cohort: Cohort, candidates: Candidates) -> Comparison:
    settings, seed, rng = candidates.settings, candidates.seed, np.random.default_rng(candidates.seed)
    explainers = {name: Explainer(model, cohort, settings, seed) for name, model in candidates.models.items()}
    best, decoyed = explainers[candidates.best], with_decoys(cohort, seed)
    rows, names, patients = best.explained, list(cohort.inputs), best.patients(best.explained)
    order = quality.gold_order(best.z[best.train], best.y[best.train], best.head.layout, seed=seed)
    if not len(gold := order[: settings.m]):
        raise InputError("A decision tree finds no split in the training rows, so there is no gold set.")

    jobs = [(model, cohort) for model in candidates.models.values()] + [(candidates.decoyed, decoyed)]
    running = Parallel(n_jobs=-1, return_as="generator")(delayed(_places)(*job, settings, seed) for job in jobs)
    *of_models, of_decoyed = progress(running, "Explaining", len(jobs))
    places = dict(zip(explainers, of_models, strict=True))
    judged = {model: _judged(explainers[model], places[model], gold) for model in places}
    judged[ALL_MODELS] = pd.concat(judged.values()).groupby(level=0).mean()
    own, anchors = places[candidates.best], best.anchors(rows)

    def summary(by_row: pd.DataFrame) -> dict[str, float]:
        return {k: v for name in by_row for k, v in mean(by_row[name].to_numpy(), patients).columns(name).items()}

    overall, most = judged[ALL_MODELS], min(MOST_DELETED, len(names))
    input_ranks = np.mean([quality.rank_distribution(len(names) - own[m], rng) for m in METHODS[:-1]], axis=0)
    recalls = judged[candidates.best].xs("recall", axis=1, level=1)
    return Comparison(
        explained=len(rows),
        unsupported=int((anchors.influence[:, 0] <= 0).sum()),
        gold=tuple(names[position] for position in gold),
        scores=pd.DataFrame(
            {"model": model, "method": method, **summary(judged[model][method])}
            for model in judged
            for method in METHODS
        ),
        gains=pd.DataFrame(
            {"aggregate": aggregate, "plain": plain, **summary(overall[aggregate] - overall[plain])}
            for aggregate in AGGREGATED
            for plain in PLAIN
        ),
        decoys=pd.DataFrame(
            {"input": name, "method": method, "among": len(decoyed.inputs)}
            | mean(of_decoyed[method][:, position] + 1.0, patients).columns("rank")
            for position, name in enumerate(decoyed.inputs)
            for method in METHODS[:-1]
            if name in (NOISE, RACE)
        ),
        importance=_importance(best),
        by_size=pd.DataFrame(
            {"method": method, "m": m} | mean(quality.recall(own[method], order[:m]), patients).columns("recall")
            for method in METHODS
            for m in range(1, len(order) + 1)
        ),
        deletion=pd.DataFrame(
            {"method": method, "deleted": count} | mean(changes, patients).columns("change")
            for method in METHODS
            for count, changes in enumerate(quality.deletion(best.head, best.z[rows], own[method], most).T, 1)
        ),
        method_ranks=pd.DataFrame(quality.rank_distribution(recalls.to_numpy(), rng), list(recalls)).rename(
            columns=str
        ),
        input_ranks=pd.DataFrame(input_ranks, names).rename(columns=str),
        anchors=pd.DataFrame(
            [_anchor_row(best, "relative", gold), _anchor_row(best, "raw", gold)], index=["relative", "raw"]
        ),
        counterfactual=_counterfactuals(best, anchors),
    )


def _places(model: FittedModel, cohort: Cohort, settings: AvaSettings, seed: int) -> Places:
    explainer, rng = Explainer(model, cohort, settings, seed), np.random.default_rng(seed)
    values = explainer.attributions(explainer.explained) | explainer.aggregates(explainer.anchors(explainer.explained))
    values[RANDOM] = np.zeros_like(values["SHAP"])
    return {method: quality.places_of(values[method], rng) for method in METHODS}


def _judged(explainer: Explainer, places: Places, gold: np.ndarray) -> pd.DataFrame:
    """Each explained row's scores, under (method, measure). Faithfulness is the mean of the first m deletions."""
    z, columns = explainer.z[explainer.explained], {}
    for method, found in places.items():
        columns[method, "recall"] = quality.recall(found, gold)
        columns[method, "faithfulness"] = quality.deletion(explainer.head, z, found, len(gold)).mean(1)
    return pd.DataFrame(columns)


def _importance(explainer: Explainer) -> dict[str, float]:
    rows = explainer.cohort.rows_of("validation")
    z, y, missing = explainer.z[rows], explainer.y[rows], explainer.missing[rows]
    found = importance(explainer.head, z, y, patients=explainer.patients(rows), missing=missing, seed=explainer.seed)
    return found.table["share"].to_dict()


def _anchor_row(explainer: Explainer, kind: InfluenceKind, gold: np.ndarray) -> dict[str, float]:
    """What sort of patients this kind of influence picks, and how WSHAP does with them."""
    rows = explainer.explained
    anchors, patients = explainer.anchors(rows, kind), explainer.patients(rows)
    nearness = np.concatenate([explainer.nearness(*pair) for pair in zip(rows, anchors.rows[:, :1], strict=True)])
    places = quality.places_of(explainer.aggregates(anchors)["WSHAP"], np.random.default_rng(explainer.seed))
    judged = _judged(explainer, {"WSHAP": places}, gold)["WSHAP"]
    return {
        "distinct": len(set(anchors.rows[:, 0])),
        **rate(anchors.labels[:, 0] != explainer.calls[rows], patients).columns("contrary"),
        **mean(nearness, patients).columns("nearness"),
        **mean(judged["recall"].to_numpy(), patients).columns("recall"),
        **mean(judged["faithfulness"].to_numpy(), patients).columns("faithfulness"),
    }


def _counterfactuals(explainer: Explainer, anchors: Anchors) -> pd.DataFrame:
    chosen = np.random.default_rng(explainer.seed).permutation(len(anchors.rows))[:COUNTERFACTUALS]
    rows = explainer.explained[chosen]
    sizes = pd.DataFrame(map(explainer.counterfactual, rows, anchors.rows[chosen, 0].tolist())).abs()
    found = {
        name: mean(sizes[name].to_numpy(), explainer.patients(rows), sizes[name].notna().to_numpy()).columns("change")
        for name in sizes.columns[sizes.count() >= 10]
    }
    return pd.DataFrame.from_dict(found, orient="index", columns=["change", "change_low", "change_high"])
