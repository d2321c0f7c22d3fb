"""The nodes of the `training` pipeline."""

from pathlib import Path
from typing import Any

from fusionlens.attribution import importance
from fusionlens.auditing.answers import Answers
from fusionlens.auditing.stored import answers_report, head_and_samples
from fusionlens.cohort import Cohort
from fusionlens.cohort.assembly import require_every_class
from fusionlens.models import EncodedCohort, FrozenFeatures, Model, adopt, encode_frozen, model_files, train
from fusionlens.project.steps import step
from fusionlens.report import Chapter, Report
from fusionlens.study import Study


@step(uses=("model",), costly=True)
def run_frozen_encoders(study: Study, cohort: Cohort, _after: object = None, *, work: Path) -> FrozenFeatures:
    require_every_class(cohort)
    if study.model:
        return FrozenFeatures()
    return encode_frozen(cohort.pixels, cohort.inputs, accelerator=study.training.accelerator, cache=work)


@step(uses=("network", "training", "seed", "model"), costly=True, watch=lambda study, *_: model_files(study))
def train_model(study: Study, cohort: Cohort, frozen: FrozenFeatures, *, scratch: Path) -> Model:
    return adopt(cohort, study) if study.model else train(cohort, study, frozen=frozen, checkpoints=scratch)


@step(costly=True)
def encode_rows(model: Model, cohort: Cohort, frozen: FrozenFeatures) -> EncodedCohort:
    return model.encode(cohort, frozen)


@step()
def report_training(study: Study, cohort: Cohort, model: Model, features: EncodedCohort, **answers: Any) -> Report:
    """Its summary has the inputs' shares of importance, as that of every report on a model has."""
    head, rows, _ = head_and_samples(study, model, features)
    shares = importance(
        head,
        rows.z,
        rows.y,
        method=study.audit.importance,
        metric=study.audit.metric,
        patients=rows.patients,
        missing=rows.missing,
        seed=study.seed,
    )
    summary = Chapter("Importance", [], summary={"importance": shares.table["share"].to_dict()})
    return answers_report(study, cohort, model, Answers(answers), [summary])
