"""How the `retrain` pipeline is wired."""

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.rcc.pipeline import audit_steps
from fusionlens.pipelines.retrain.nodes import (
    compare_models,
    decide,
    digest_material,
    find_incumbent,
    look_for_news,
    report_change,
)
from fusionlens.pipelines.training.nodes import run_frozen_encoders
from fusionlens.project.steps import GPU


def create_pipeline() -> Pipeline:
    audit = audit_steps()
    # The first costly step takes `news`, which holds it and all after it back under any runner.
    encode_if_new = Node(
        func=run_frozen_encoders,
        inputs=["study", "cohort", "news"],
        outputs="frozen_features",
        name="encode_if_new",
        tags=GPU,
    )
    retraining = Pipeline(
        [
            Node(
                func=digest_material,
                inputs=["study", "cohort"],
                outputs="content_digest",
                name="digest_material",
            ),
            Node(
                func=look_for_news,
                inputs=["study", "content_digest", "model_registry"],
                outputs="news",
                name="look_for_news",
            ),
            encode_if_new,
            Node(
                func=find_incumbent,
                inputs=["model_registry", "audited_model"],
                outputs="incumbent",
                name="find_incumbent",
            ),
            Node(
                func=compare_models,
                inputs=["cohort", "audited_model", "incumbent"],
                outputs="comparison",
                name="compare_models",
                tags=GPU,
            ),
            Node(
                func=decide,
                inputs=["model_registry", "audited_model", "incumbent", "comparison", "news"],
                outputs="outcome",
                name="decide",
            ),
            Node(
                func=report_change,
                inputs=["cohort", "audited_model", "incumbent", "comparison", "outcome"],
                outputs="retrain_report",
                name="report_change",
            ),
        ]
    )
    return audit - audit.only_nodes_with_outputs("frozen_features") + retraining
