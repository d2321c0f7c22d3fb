"""How the `cad_ffr` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.cad_ffr.nodes import compare_ffr_estimators, report_coronary_trial
from fusionlens.pipelines.rcc.pipeline import audit_steps


def create_pipeline() -> Pipeline:
    return audit_steps() + Pipeline(
        [
            Node(
                func=compare_ffr_estimators,
                inputs=["study", "source_rows"],
                outputs="coronary_trial",
                name="compare_ffr_estimators",
            ),
            Node(
                func=report_coronary_trial,
                inputs=["coronary_trial", "cohort", "audited_model"],
                outputs="cad_ffr_report",
                name="report_coronary_trial",
            ),
        ]
    )
