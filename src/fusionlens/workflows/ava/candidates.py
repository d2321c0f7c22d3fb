"""Every network of the study, trained by the code that trains all others, beside gradient boosting."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from fusionlens import privacy
from fusionlens.cohort import Cohort
from fusionlens.cohort.assembly import require_every_class
from fusionlens.errors import InputError
from fusionlens.inputs import CategoryInput, InputKind, NumberInput
from fusionlens.models import FittedModel, train
from fusionlens.progress import progress
from fusionlens.study import Study
from fusionlens.study.loading import amended, pipeline_settings
from fusionlens.workflows.ava import performance
from fusionlens.workflows.ava.performance import BOOSTING
from fusionlens.workflows.ava.settings import AvaSettings

# By name: the number of hidden layers, and the activation.
ARCHITECTURES = {
    "1-sigmoid": (1, "sigmoid"),
    "1-ReLU": (1, "relu"),
    "2-sigmoid": (2, "sigmoid"),
    "2-ReLU": (2, "relu"),
    "3-sigmoid": (3, "sigmoid"),
    "3-ReLU": (3, "relu"),
}
EARLIER_SHARES = (1 / 8, 1 / 4, 1 / 2)  # of the training rows
NOISE = "random_noise"
RACE = "race"


@dataclass(frozen=True)
class Candidates:
    """The trained networks and how well they do. It holds no patient rows.

    Attributes:
        models: a network for each of `ARCHITECTURES`.
        best: the name of the one with the lowest validation loss.
        earlier: the best architecture trained on fewer rows, by their number.
        decoyed: the best architecture trained with the further inputs of `with_decoys`.
        performance: a row for each network and baseline, as `performance.performance_table` describes.
    """

    models: dict[str, FittedModel]
    best: str
    earlier: dict[int, FittedModel]
    decoyed: FittedModel
    performance: pd.DataFrame
    settings: AvaSettings
    seed: int


def train_candidates(cohort: Cohort, study: Study) -> Candidates:
    """Train the six networks of the AVA study, and measure them beside gradient boosting.

    Args:
        cohort: two classes, and two or more inputs that are not images.
        study: gives the width, the training and `pipelines.sepsis_ava`.

    Returns:
        The networks, the name of the best one, and a table of their AUROC and AUPRC.

    Raises:
        InputError: if the cohort is not of that kind, a split lacks a class, or `network.hidden` is empty.

    Example:
        >>> from pathlib import Path
        >>> from joblib import parallel_config
        >>> from fusionlens.study.loading import load_study
        >>> from fusionlens.workflows.ingest import build_cohort
        >>> quick = {"data": {"simulated_stays": 100}, "training": {"max_epochs": 1}}
        >>> study = load_study("sepsis", quick | {"pipelines": {"sepsis_ava": {"folds": 0}}})
        >>> cohort = build_cohort(study, Path("work"))
        >>> with parallel_config("sequential"):
        ...     candidates = train_candidates(cohort, study)
        >>> list(candidates.models)
        ['1-sigmoid', '1-ReLU', '2-sigmoid', '2-ReLU', '3-sigmoid', '3-ReLU']
    """
    settings = pipeline_settings(AvaSettings, study, "sepsis_ava")
    if cohort.pixels or len(cohort.classes) != 2 or len(cohort.inputs) < 2 or not study.network.hidden:
        raise InputError(
            "AVA needs two classes, two or more tabular inputs, no image, and a width in `network.hidden`."
        )
    require_every_class(cohort)
    splits = [cohort, *performance.folds_of(cohort, settings.folds, study.seed)]
    jobs = [(name, split) for split in range(len(splits)) for name in (*ARCHITECTURES, BOOSTING)]
    models = {}
    test_scores: dict[str, list[np.ndarray]] = defaultdict(list)
    with Parallel(n_jobs=-1, return_as="generator") as parallel:
        results = parallel(delayed(_train_and_score)(splits[split], study, name) for name, split in jobs)
        for (name, split), (model, scores) in zip(jobs, progress(results, "Training", len(jobs)), strict=True):
            test_scores[name].append(scores)
            if split == 0 and model is not None:
                models[name] = model

        best = min(models, key=lambda name: _validation_loss(models[name]))
        best_study = _with_architecture(study, best)
        sizes = _earlier_sizes(cohort)
        variants = [with_decoys(cohort, study.seed)] + [with_first(cohort, size) for size in sizes]
        decoyed, *earlier = parallel(delayed(train)(variant, best_study) for variant in variants)
    return Candidates(
        models=models,
        best=best,
        earlier=dict(zip(sizes, earlier, strict=True)),
        decoyed=decoyed,
        performance=performance.performance_table(splits, test_scores, study.seed),
        settings=settings,
        seed=study.seed,
    )


def with_first(cohort: Cohort, count: int) -> Cohort:
    """The cohort as it was when only its first `count` training rows had been seen."""
    unseen = np.zeros(len(cohort), bool)
    unseen[cohort.rows_of("train")[count:]] = True
    return replace(cohort, table=cohort.table.assign(split=cohort.table["split"].mask(unseen, "unseen")))


def with_decoys(cohort: Cohort, seed: int) -> Cohort:
    """The cohort with inputs that should rank low: noise, and race if it still varies with its rare values pooled."""
    rng = np.random.default_rng([seed, *NOISE.encode()])  # a stream of its own
    table = cohort.table.assign(**{NOISE: rng.normal(size=len(cohort))})
    decoys: dict[str, InputKind] = {NOISE: NumberInput(kind="number")}
    if RACE in table:
        table[RACE] = _pooled_race(cohort)
        if table[RACE].nunique() > 1:
            decoys[RACE] = CategoryInput(kind="category")
    return replace(cohort, table=table, inputs=cohort.inputs | decoys)


def _pooled_race(cohort: Cohort) -> pd.Series:
    """Each row's race, with those pooled that few training patients have. One that none of them has is absent."""
    stated = cohort.table.iloc[cohort.rows_of("train")].dropna(subset=RACE)
    pooled = privacy.pooled(stated[RACE], stated["patient"])
    return cohort.table[RACE].map(dict(zip(stated[RACE], pooled, strict=True)))


def _earlier_sizes(cohort: Cohort) -> list[int]:
    """The sizes of the smaller training sets. Each holds both classes, and is no small group."""
    training = cohort.table.iloc[cohort.rows_of("train")]
    sizes = []
    for size in sorted({round(share * len(training)) for share in EARLIER_SHARES}):
        seen = training.iloc[:size]
        if seen["label"].nunique() == 2 and not privacy.is_small(seen["patient"].nunique()):
            sizes.append(size)
    return sizes


def _validation_loss(model: FittedModel) -> float:
    return model.history.query("kept")["validation_loss"].item()


def _with_architecture(study: Study, name: str) -> Study:
    depth, activation = ARCHITECTURES[name]
    width = study.network.hidden[0]
    network = {"hidden": (width,) * depth, "activation": activation}
    return amended(study, {"network": network, "training": {"devices": 1, "nodes": 1}})


def _train_and_score(cohort: Cohort, study: Study, name: str) -> tuple[FittedModel | None, np.ndarray]:
    """The model, if it is a network, and its log-odds for the test rows."""
    if name == BOOSTING:
        return None, performance.boosting_scores(cohort, study.seed)
    model = train(cohort, _with_architecture(study, name))
    z = model.encode(cohort).z
    head = model.head(z[cohort.rows_of("train")])
    return model, head.logits(z[cohort.rows_of("test")])[:, 0]
