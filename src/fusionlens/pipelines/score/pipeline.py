"""How the `score` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.score.nodes import record_batch, report_scores, score_new_rows, write_patient_files
from fusionlens.project.steps import GPU


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                func=score_new_rows,
                inputs=["model_in_use", "params:new", "overrides"],
                outputs="scores",
                name="score_new_rows",
                tags=GPU,
            ),
            Node(
                func=write_patient_files,
                inputs="scores",
                outputs="score_patients",
                name="write_patient_files",
            ),
            # The patients' files come first, so that no trouble with the history keeps them from the ward.
            Node(
                func=record_batch,
                inputs=["model_in_use", "scores", "score_patients"],
                outputs="score_history",
                name="record_batch",
            ),
            Node(
                func=report_scores,
                inputs=["model_in_use", "scores", "score_history"],
                outputs="score_report",
                name="report_scores",
            ),
        ]
    )
