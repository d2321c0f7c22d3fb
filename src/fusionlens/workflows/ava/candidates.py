"""Every network of the study, trained by the code that trains all others, beside gradient boosting."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from fusionlens.cohort import Cohort
from fusionlens.cohort.assembly import require_every_class
from fusionlens.errors import InputError
from fusionlens.models import FittedModel, train
from fusionlens.progress import progress
from fusionlens.study import CategoryInput, Input, NumberInput, Study
from fusionlens.study.loading import amended, pipeline_settings
from fusionlens.workflows.ava import performance
from fusionlens.workflows.ava.performance import BOOSTING
from fusionlens.workflows.ava.settings import AvaSettings

ARCHITECTURES = {
    f"{depth}-{name}": (depth, name.lower()) for depth in (1, 2, 3) for name in ("sigmoid", "ReLU")
}  # fmt: skip
PREFIXES = (1 / 8, 1 / 4, 1 / 2)
NOISE, RACE = "random_noise", "race"


@dataclass(frozen=True)
class Candidates:
    """Weights and aggregates, with no patient rows."""

    models: dict[str, FittedModel]
    best: str  # by validation loss
    earlier: dict[int, FittedModel]  # the best architecture, by the number of training rows that it saw
    decoyed: FittedModel  # the best architecture with the inputs of `with_decoys`
    performance: pd.DataFrame
    settings: AvaSettings
    seed: int


def train_candidates(cohort: Cohort, study: Study) -> Candidates:
    settings = pipeline_settings(AvaSettings, study, "sepsis_ava")
    if cohort.pixels or len(cohort.classes) != 2 or len(cohort.inputs) < 2 or not study.network.hidden:
        raise InputError(
            "AVA needs two classes, two or more tabular inputs, no image, and a width in `network.hidden`."
        )
    require_every_class(cohort)
    folds = performance.folds_of(cohort, settings.folds, study.seed)
    jobs = [(name, number) for number in range(1 + len(folds)) for name in (*ARCHITECTURES, BOOSTING)]
    with Parallel(n_jobs=-1, return_as="generator") as parallel:
        running = parallel(delayed(_fit)([cohort, *folds][number], study, name) for name, number in jobs)
        fitted = dict(zip(jobs, progress(running, "Training", len(jobs)), strict=True))
        models = {name: model for (name, number), (model, _) in fitted.items() if model and not number}
        best = min(models, key=lambda name: models[name].history.query("kept")["validation_loss"].item())
        sizes = _prefix_sizes(cohort)
        variants = [with_decoys(cohort, study.seed), *(with_first(cohort, size) for size in sizes)]
        decoyed, *earlier = parallel(delayed(train)(variant, _shaped(study, best)) for variant in variants)
    scores = {job: found for job, (_, found) in fitted.items()}
    table = performance.judge(cohort, folds, scores, study.seed)
    return Candidates(models, best, dict(zip(sizes, earlier, strict=True)), decoyed, table, settings, study.seed)


def with_first(cohort: Cohort, count: int) -> Cohort:
    """The cohort as it was when only its first `count` training rows had been seen."""
    unseen = cohort.table.index.isin(cohort.table.index[cohort.rows_of("train")[count:]])
    return replace(cohort, table=cohort.table.assign(split=cohort.table["split"].mask(unseen, "unseen")))


def with_decoys(cohort: Cohort, seed: int) -> Cohort:
    """The cohort with inputs that should rank low: noise, and race where the source has it."""
    decoys: dict[str, Input] = {NOISE: NumberInput(kind="number")}
    if RACE in cohort.table and cohort.table[RACE].iloc[cohort.rows_of("train")].nunique() > 1:
        decoys[RACE] = CategoryInput(kind="category")
    noise = np.random.default_rng([seed, *NOISE.encode()]).normal(size=len(cohort))  # a stream of its own
    return replace(cohort, table=cohort.table.assign(**{NOISE: noise}), inputs=cohort.inputs | decoys)


def _prefix_sizes(cohort: Cohort) -> list[int]:
    labels = cohort.table["label"].to_numpy()[cohort.rows_of("train")]
    sizes = sorted({round(share * len(labels)) for share in PREFIXES})
    return [size for size in sizes if len(set(labels[:size])) == 2]


def _shaped(study: Study, name: str) -> Study:
    depth, activation = ARCHITECTURES[name]
    network = {"hidden": study.network.hidden[:1] * depth, "activation": activation}
    return amended(study, {"network": network, "training": {"devices": 1, "nodes": 1}})


def _fit(cohort: Cohort, study: Study, name: str) -> tuple[FittedModel | None, np.ndarray]:
    """The model, if it is a network, and its log-odds for the test rows."""
    if name == BOOSTING:
        return None, performance.boosting_scores(cohort, study.seed)
    model = train(cohort, _shaped(study, name))
    z = model.encode(cohort).z
    return model, model.head(z[cohort.rows_of("train")]).logits(z[cohort.rows_of("test")])[:, 0]
