import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fusionlens.cohort.outcomes import label_column
from fusionlens.models import FrozenFeatures, Model, train
from fusionlens.models.network import cross_entropy
from fusionlens.models.outcomes import encode_outcomes, train_outcomes
from fusionlens.storage import records
from fusionlens.study import Study
from fusionlens.study.loading import amended
from fusionlens.workflows.ingest import build_cohort
from tests.pipelines.test_outcomes import ward

NAMES = ["fever", "pneumonia"]


@pytest.fixture
def study(tmp_path):
    ward().to_csv(tmp_path / "ward.csv", index=False)
    labels = {"fever": "fever", "pneumonia": {"column": "codes", "separator": "|", "positive": "J18"}}
    inputs = {"heat": {"kind": "number"}, "cough": {"kind": "number"}}
    return Study(name="ward", source=tmp_path / "ward.csv", data={"kind": "table", "labels": labels}, inputs=inputs)


def test_a_label_that_a_row_lacks_adds_nothing_to_the_loss():
    logits, labels = torch.tensor([[1.0, -2], [0.5, 9]]), torch.tensor([[1, 0], [0, np.nan]])
    expected = np.mean(np.log1p(np.exp([-1, -2, 0.5])))
    assert cross_entropy(logits, labels).item() == pytest.approx(expected)


def test_the_default_model_of_an_outcome_is_that_of_its_own_study(study, tmp_path):
    cohort = build_cohort(study, tmp_path)
    models = train_outcomes(cohort, study, FrozenFeatures(), tmp_path, NAMES)
    alone = train(cohort.for_outcome("fever"), study)
    assert all(torch.equal(models["fever"].weights[key], value) for key, value in alone.weights.items())


def test_one_network_learns_every_outcome_and_is_stored_once(study, tmp_path):
    study = amended(study, {"network": {"hidden": [8]}, "training": {"max_epochs": 15, "learning_rate": 0.03}})
    cohort = build_cohort(study, tmp_path)
    records.save(train_outcomes(cohort, study, FrozenFeatures(), tmp_path, NAMES), tmp_path / "model")
    assert len(list((tmp_path / "model").glob("*.safetensors"))) == 1
    models = records.load_any(Model, tmp_path / "model")
    for name, features in encode_outcomes(models, cohort).items():
        assert len(features.z) == cohort.table[label_column(name)].count()
        rows = features.sample("test")
        assert roc_auc_score(rows.y, models[name].audited_head(features).logits(rows.z)[:, 0]) > 0.8


def test_splits_are_alike_in_a_rare_outcome(study, tmp_path):
    table = ward().assign(rare=(np.arange(400) % 40 == 0).astype(int))
    table.to_csv(study.source, index=False)
    cohort = build_cohort(amended(study, {"data": {"labels": {"rare": "rare"}}}), tmp_path)
    assert cohort.table.groupby("split")[label_column("rare")].sum().to_dict() == {
        "train": 6,
        "validation": 2,
        "test": 2,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"label": "fever"}}, "`labels` stands in place of `label`"),
        ({"data": {"labels": {"pneumonia": {"positive": "J81"}}}}, "`data.labels.pneumonia` lists 'J81'"),
        ({"data": {"labels": {"fever": {"classes": [0, 1, 2]}}}}, "two classes, and 'fever' has not"),
        ({"audit": {"outcomes": {"fevre": {"prevalence": 0.1}}}}, "'fevre', which is not among"),
        ({"audit": {"outcomes": {"fever": {"folds": 2}}}}, "may set only"),
    ],
)
def test_wrong_settings_name_the_outcome(study, tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        build_cohort(amended(study, changes), tmp_path)
