"""The nodes of the `training` pipeline."""

from pathlib import Path
from typing import Any

from fusionlens.attribution.assessment import reported_shares
from fusionlens.auditing.answers import Answers
from fusionlens.auditing.baselines import Baselines
from fusionlens.auditing.plan import FoldPlan, plan_folds
from fusionlens.auditing.refits import Refits, fit_baselines, refit, study_folds
from fusionlens.auditing.stored import answers_report
from fusionlens.by_outcome import ByOutcome, each_outcome, for_each
from fusionlens.cohort import Cohort, SourceRows
from fusionlens.cohort.assembly import require_every_class
from fusionlens.head.predictor import require_two_classes_for
from fusionlens.models import EncodedCohort, FrozenFeatures, Model, adopt, encode_frozen, model_files, train
from fusionlens.models.outcomes import adopt_outcomes, encode_outcomes, fit_outcomes, train_outcomes
from fusionlens.outcomes.overview import as_one_report
from fusionlens.progress import progress
from fusionlens.project.steps import step
from fusionlens.report import Chapter, Report
from fusionlens.stats.threads import processes_for
from fusionlens.study import Study


@step(uses=("model",), costly=True, watch=lambda study, *_: model_files(study))
def run_frozen_encoders(study: Study, cohort: Cohort, _after: object = None, *, work: Path) -> FrozenFeatures:
    if cohort.outcomes:
        fit_outcomes(cohort)
    else:
        if not study.predictions:
            require_every_class(cohort)
        require_two_classes_for(study.operating_point, len(cohort.classes))  # before any training
    if study.model:
        return FrozenFeatures()
    return encode_frozen(cohort.pixels, cohort.inputs, accelerator=study.training.accelerator, cache=work)


@step(uses=("network", "training", "seed", "model"), costly=True, watch=lambda study, *_: model_files(study))
def train_model(study: Study, cohort: Cohort, frozen: FrozenFeatures, *, scratch: Path) -> Model | ByOutcome[Any]:
    if cohort.outcomes and study.model:
        return adopt_outcomes(cohort, study)
    if cohort.outcomes:
        return train_outcomes(cohort, study, frozen, scratch, fit_outcomes(cohort))
    return adopt(cohort, study) if study.model else train(cohort, study, frozen=frozen, checkpoints=scratch)


@step(costly=True)
def encode_rows(model: Model, cohort: Cohort, frozen: FrozenFeatures) -> EncodedCohort | ByOutcome[EncodedCohort]:
    return encode_outcomes(model, cohort, frozen)


@step(uses=("audit.folds", "split", "model", "training"), costly=True)
def choose_folds(study: Study, rows: SourceRows, cohort: Cohort, after: object = None, *, work: Path) -> FoldPlan:
    return plan_folds(study, cohort, work.with_name("folds.parquet"), dictated="split" in rows.table)


@step(uses=("network", "training", "seed"), costly=True)
def refit_folds(
    study: Study, cohort: Cohort, frozen: FrozenFeatures, plan: FoldPlan, *, scratch: Path
) -> Refits | ByOutcome[Refits]:
    return refit(study, cohort, frozen, plan, scratch)


@step(uses=("network", "training", "seed", "model"), costly=True)
def fit_simpler_models(
    study: Study, cohort: Cohort, frozen: FrozenFeatures, plan: FoldPlan, after: object = None
) -> Baselines | ByOutcome[Baselines]:
    if study.model:
        return Baselines()
    if cohort.outcomes:
        with processes_for(len(cohort.outcomes)):
            return for_each(progress(fit_outcomes(cohort), "Outcomes"), fit_baselines, study, cohort, frozen, plan)
    return fit_baselines(study, cohort, frozen, plan)


@step()
def report_training(
    study: Study, cohort: Cohort, model: Model, features: EncodedCohort, plan: FoldPlan, refits: Refits, **answers: Any
) -> Report:
    return as_one_report(
        each_outcome(_training_report, study, cohort, model, features, plan, refits, **answers), cohort
    )


def _training_report(
    study: Study, cohort: Cohort, model: Model, features: EncodedCohort, plan: FoldPlan, refits: Refits, **answers: Any
) -> Report:
    """Its summary has the inputs' shares of importance, as that of every report on a model has."""
    if study.predictions:
        return answers_report(study, cohort, model, Answers(answers))
    folds = study_folds(study, model, features, plan, refits)
    shares = reported_shares(folds, method=study.audit.importance, metric=study.audit.metric, seed=study.seed)
    summary = Chapter("Importance", [], summary={"importance": shares.table["share"].to_dict()})
    return answers_report(study, cohort, model, Answers(answers), [summary])
