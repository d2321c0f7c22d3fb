"""The shipped study `skin`, on the real data. Small photos and no download keep it quick."""

from sklearn.metrics import roc_auc_score

from fusionlens.models import encode_frozen, train
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import build_cohort


def test_the_skin_study_reads_the_real_data_and_its_default_model_learns(real_data, tmp_path):
    photo = {"size": 32, "encoder": "small_cnn"}
    study = load_study("skin", {"source": real_data / "pad_ufes_20", "inputs": {"photo": photo}})
    cohort = build_cohort(study, tmp_path)
    assert (len(cohort), cohort.table["patient"].nunique(), cohort.table["label"].sum()) == (686, 537, 259)
    assert cohort.classes == ("benign", "cancer")
    assert cohort.pixels["photo"].shape == (686, 3, 32, 32)
    assert not cohort.missing.any()  # in this data set, a gap gives the diagnosis away

    frozen = encode_frozen(cohort.pixels, cohort.inputs)
    model = train(cohort, study, frozen=frozen)
    rows = model.encode(cohort, frozen).sample("test")
    logits = model.head(rows.z).logits(rows.z)
    assert model.choices is not None
    assert roc_auc_score(rows.y, logits) > 0.83
