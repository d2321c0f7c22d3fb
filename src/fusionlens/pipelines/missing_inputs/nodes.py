"""The nodes of the `missing_inputs` pipeline."""

from typing import Any

from fusionlens.auditing.answers import Answers
from fusionlens.auditing.stored import answers_report
from fusionlens.by_outcome import each_outcome
from fusionlens.cohort import Cohort
from fusionlens.models import Model
from fusionlens.outcomes.overview import as_one_report
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.study import Study


@step()
def report_missing_inputs(study: Study, cohort: Cohort, model: Model, **answers: Any) -> Report:
    return as_one_report(each_outcome(answers_report, study, cohort, model, Answers(answers)), cohort)
