"""One network for several outcomes: its encoders are shared, and each outcome reads an output of its own.

To everything after training, each outcome's part is a `Model` like any other. The parts share their weights.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fusionlens.by_outcome import ByOutcome, for_each
from fusionlens.cohort import SPLITS, Cohort
from fusionlens.cohort.outcomes import label_column, labelled_rows, with_one_label
from fusionlens.errors import InputError
from fusionlens.models.adoption import adopt
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.fitted import FittedModel
from fusionlens.models.frozen import FrozenFeatures
from fusionlens.models.model import Model
from fusionlens.models.training import gets_default_model, train, train_jointly
from fusionlens.progress import progress
from fusionlens.study import Study


def unfit_outcomes(cohort: Cohort) -> dict[str, str]:
    """The outcomes that are left out because a split lacks one of their classes, each with that reason."""
    splits = [split for split in SPLITS if len(cohort.rows_of(split))]
    reasons = {}
    for name, classes in cohort.outcomes.items():
        seen = cohort.table.groupby("split")[label_column(name)].unique()
        for split in splits:
            if lacking := [classes[label] for label in (0, 1) if label not in seen[split]]:
                reasons[name] = f"the {split} split has no row of “{lacking[0]}”"
    return reasons


def fit_outcomes(cohort: Cohort) -> list[str]:
    """The outcomes that a model can be trained and judged on.

    Raises:
        InputError: if there is none.
    """
    reasons = unfit_outcomes(cohort)
    if len(reasons) == len(cohort.outcomes):
        name, reason = next(iter(reasons.items()))
        raise InputError(
            f"No outcome can be audited. For {name!r}, {reason}: the cohort is too small, or `data.labels` is not read "
            "as meant."
        )
    return [name for name in cohort.outcomes if name not in reasons]


def train_outcomes(
    cohort: Cohort, study: Study, frozen: FrozenFeatures, checkpoints: Path, names: Collection[str]
) -> ByOutcome[FittedModel]:
    """Train for the outcomes of these `names`.

    The default model gives each a head of its own on the frozen encoders' features. The plain network has one head with
    an output for each, and learns from the labels that a row has.
    """
    if gets_default_model(cohort, study):
        return for_each(progress(list(names), "Fitting outcomes"), train, cohort, study, frozen=frozen)
    joint = train_jointly(cohort, study, list(names), frozen, checkpoints)
    return ByOutcome(
        {name: replace(joint, classes=cohort.outcomes[name], output=place) for place, name in enumerate(names)}
    )


def adopt_outcomes(cohort: Cohort, study: Study) -> ByOutcome[Model]:
    """The study's own model for each of its outcomes. The training rows pass through it once.

    Raises:
        InputError: as `adopt` does; or if the study does not say which of the model's outputs are its outcomes.
    """
    assert study.model
    names = fit_outcomes(cohort)
    if study.predictions:
        return for_each(names, adopt, cohort, study)
    first = adopt(cohort.for_outcome(names[0]), study.for_outcome(names[0]))
    targets = study.model.targets or {name: place for place, name in enumerate(cohort.outcomes)}
    if not study.model.targets and first.has_output(len(targets)):
        raise InputError(
            f"The model has more outputs than the {len(targets)} of `data.labels`. Say which is which with "
            f"`model.targets`, counting from 0, as in {{{names[0]}: 0, ...}}."
        )
    return ByOutcome({name: first.for_target(targets[name], cohort.outcomes[name]) for name in names})


def encode_outcomes(
    models: Model | ByOutcome[Model], cohort: Cohort, frozen: FrozenFeatures | None = None
) -> EncodedCohort | ByOutcome[EncodedCohort]:
    """The cohort at the fusion layer. Of several outcomes, each gets the rows with its label; encoders run once."""
    if not isinstance(models, ByOutcome):
        return models.encode(cohort, frozen)
    first = models.first
    if first.shares_fusion_layer:
        features = first.encode(cohort, frozen)
        return ByOutcome({name: _for_outcome(features, name, cohort) for name in models})
    if frozen is None and isinstance(first, FittedModel):
        frozen = first.frozen_for(cohort)
    return for_each(models, lambda model, rows: model.encode(rows, frozen), models, cohort)


def _for_outcome(features: EncodedCohort, name: str, cohort: Cohort) -> EncodedCohort:
    rows = labelled_rows(features.table, name)
    labelled = features if len(rows) == len(features.table) else features.take(rows)
    return replace(labelled, table=with_one_label(labelled.table, name, cohort.outcomes))
