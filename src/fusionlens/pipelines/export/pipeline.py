"""How the `export` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.export.nodes import collect_metrics, draw_figures, tabulate_cohort


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(func=tabulate_cohort, inputs="cohort", outputs="cohort_table", name="tabulate_cohort"),
            Node(func=collect_metrics, inputs="rcc_report", outputs="metrics", name="collect_metrics"),
            Node(func=draw_figures, inputs="audited_model", outputs="figures", name="draw_figures"),
        ]
    )
