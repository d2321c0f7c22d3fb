import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fusionlens as fl
from fusionlens.auditing.questions.performance import QUESTION as PERFORMANCE
from fusionlens.auditing.settings import QuestionSettings
from fusionlens.head import Folds, FusionHead
from fusionlens.head.splitting.whole import WholeModel
from tests.head.splitting.architectures import ARCHITECTURES, fusilli_on_tables


def labels_for(scores):
    """Labels that the scores foretell well, but not perfectly."""
    ranks = scores.argsort().argsort() / len(scores)
    return (ranks + np.random.default_rng(0).normal(0, 0.15, len(scores)) > 0.5).astype(int)


@pytest.mark.filterwarnings("ignore:The model's outputs all lie between")  # as an untrained model's may
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_audit_is_of_the_model_itself_and_an_idle_input_has_no_share(name):
    case = ARCHITECTURES[name]()
    scores = case.own_scores().numpy()
    y = labels_for(scores)
    assert len(case.glue) <= 1
    head, z = fl.split_model(case.model, loader=case.loader(y), **case.glue)

    path = "narrow" if isinstance(head, FusionHead) else "whole" if isinstance(head.module, WholeModel) else "wide"
    assert (path, sorted(head.layout.names)) == (case.path, sorted(case.inputs))
    auroc, _, _ = PERFORMANCE.ask(Folds.across(head, fl.Sample(z, y)), QuestionSettings(), {}).metrics["auroc"]
    assert auroc == pytest.approx(roc_auc_score(y, scores), abs=1e-6) and 0.75 < auroc < 1
    shares = fl.importance(head, z, y, repeats=1).table["share"]
    assert shares[case.idle] == pytest.approx(0, abs=1e-6) and shares.sum() == pytest.approx(1)


def test_a_model_whose_attention_runs_across_the_patients_of_a_batch_is_refused():
    case = fusilli_on_tables("crossmodal_att", "TabularCrossmodalMultiheadAttention")
    with pytest.raises(ValueError, match="rows of a batch affect each other"):
        fl.split_model(case.model, loader=case.loader(np.arange(41) % 2))
