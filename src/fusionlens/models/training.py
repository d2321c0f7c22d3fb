"""Train the fusion network that a study describes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from fusionlens.cohort import Cohort
from fusionlens.cohort.assembly import require_every_class
from fusionlens.inputs import file_inputs
from fusionlens.models.default.fitting import fit_default
from fusionlens.models.devices import device_for, seeded
from fusionlens.models.fitted import FittedModel
from fusionlens.models.frozen import FrozenFeatures, encode_frozen
from fusionlens.models.network import FusionNetwork, Standardise
from fusionlens.models.preprocessing import fit_preprocessing
from fusionlens.stats.threads import threads_for
from fusionlens.storage.records import Weights
from fusionlens.study import Study


def train(
    cohort: Cohort, study: Study, *, frozen: FrozenFeatures | None = None, checkpoints: Path | None = None
) -> FittedModel:
    """Fit a model to the cohort's `train` rows.

    The default model makes its choices on those rows alone. The plain network, which a study gets by describing it or
    by training an encoder, stops on the `validation` rows and keeps the best epoch's weights.

    Args:
        frozen: the frozen backbones' features, if they are at hand.
        checkpoints: a folder for this training alone. If it is interrupted, the same call resumes from there.
    """
    require_every_class(cohort, ("train", "validation"))
    device = device_for(study.training.accelerator)
    frozen = frozen or encode_frozen(cohort.pixels, cohort.inputs, accelerator=device.type)
    model = untrained(cohort, study, frozen)
    feed = model.feed(cohort, frozen)
    if gets_default_model(cohort, study):
        with threads_for(len(cohort)):
            return fit_default(model, cohort, feed, study.seed)

    from fusionlens.models.lightning import fit

    rows = cohort.rows_of("train")
    with seeded(study.seed), TemporaryDirectory() as scratch:
        network = model.build(pretrained=True)
        _start_at_prevalence(network, feed.labels[rows])
        for position, branch in enumerate(network.image_branches):
            if isinstance(branch.backbone, Standardise):
                places = feed.positions[position][rows]
                branch.backbone.fit(torch.from_numpy(feed.stores[position][places[places >= 0]]))
        history = fit(network, feed, rows, cohort.rows_of("validation"), study, checkpoints or Path(scratch))
        network.to(device).eval().centre(batch.to(device) for batch in feed.batches(rows, model.rows_at_once))
    return model.trained(network, history)


def gets_default_model(cohort: Cohort, study: Study) -> bool:
    """Whether `train` fits the default model: the study describes no network, and trains no encoder."""
    described = study.network.asks_for_plain_network or study.training.asks_for_plain_network
    return not described and all(spec.frozen for spec in file_inputs(cohort.inputs).values())


def untrained(cohort: Cohort, study: Study, frozen: FrozenFeatures) -> FittedModel:
    """The model's shape and preprocessing, without weights."""
    frozen_inputs = [name for name in frozen.values if name in cohort.inputs]
    return FittedModel(
        cohort.inputs,
        cohort.classes,
        study.network,
        fit_preprocessing(cohort.table.iloc[cohort.rows_of("train")], cohort.inputs),
        {name: frozen.values[name].shape[1] for name in frozen_inputs},
        {name: frozen.weights[name] for name in frozen_inputs},
        Weights(),
        pd.DataFrame(),
        study.training.accelerator,
    )


@torch.no_grad()
def _start_at_prevalence(network: FusionNetwork, labels: np.ndarray) -> None:
    """Otherwise a rare class spends the first epochs, and the early-stopping patience, on the bias alone."""
    shares = torch.from_numpy(np.log(np.bincount(labels) / len(labels)))
    network.head[-1].get_parameter("bias").copy_(shares if len(shares) > 2 else shares.diff())
