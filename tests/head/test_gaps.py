"""Models that were trained on empty cells get NaN, and are audited as they are."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import fusionlens as fl
from fusionlens.errors import InputError

INPUTS = {"age": 1, "lactate": 1}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"age": RNG.integers(40, 61, 600).astype(float), "lactate": RNG.normal(size=600)})
Y = (TABLE["age"] - 50) / 6 + TABLE["lactate"] + RNG.normal(size=600) > 0
TABLE.loc[RNG.random(600) < np.where(Y, 0.1, 0.5), "lactate"] = np.nan  # the gap itself tells of the label
TRAIN, UNSEEN = TABLE[:300], TABLE[300:]


def trees(library):
    if library == "xgboost":
        model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=8, n_jobs=1)
    elif library == "lightgbm":
        model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1)
    else:
        model = HistGradientBoostingClassifier(max_iter=8)
    return model.fit(TRAIN, Y[:300])


def head_of(model, train=TRAIN, **options):
    return fl.FusionHead(model.predict_proba, INPUTS, train, output="probabilities", **options)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "scikit-learn"])
def test_gaps_and_absent_inputs_reach_the_model_as_nan(library):
    model = trees(library)
    head = head_of(model)
    for lacking in ([], ["age"], ["lactate"]):
        own = model.predict_proba(UNSEEN.assign(**dict.fromkeys(lacking, np.nan)))[:, 1]
        np.testing.assert_allclose(fl.shapley(head, UNSEEN, missing=lacking).prediction, own, atol=1e-6)
    assert (head.rows(UNSEEN).missing == UNSEEN.isna().to_numpy()).all()


def test_the_audit_s_auroc_is_the_model_s_own():
    model = trees("scikit-learn")
    box = fl.BlackBox(
        lambda rows: model.predict_proba(pd.DataFrame(rows)), dict.fromkeys(INPUTS, np.nan), output="probabilities"
    )
    own = roc_auc_score(Y[300:], model.predict_proba(UNSEEN)[:, 1])
    for predictor in (head_of(model), box):
        assert (predictor.rows(UNSEEN).missing == UNSEEN.isna().to_numpy()).all()
        report = fl.audit(predictor, (UNSEEN[:100], Y[300:400]), (UNSEEN, Y[300:]), compare=[])
        assert report.summary["model"]["auroc"] == pytest.approx(own, abs=1e-6)


def test_a_measurement_at_the_mean_is_no_gap():
    head = fl.FusionHead(lambda z: np.isnan(z[:, 0]) * 1.0, {"age": 1}, [[40.0], [np.nan], [60.0]])
    assert head.logits(head.rows([[50.0], [np.nan]]).z).tolist() == [[0], [1]]


@pytest.mark.parametrize("absent", [np.nan, [50, np.nan]])
def test_absent_may_be_nan_although_the_training_rows_are_whole(absent):
    model = trees("scikit-learn")
    head = head_of(model, TRAIN.dropna(), absent=absent)
    lacking_age = UNSEEN.assign(age=np.ravel(absent)[0])
    explained = fl.shapley(head, UNSEEN, missing=["age"]).prediction
    np.testing.assert_allclose(explained, model.predict_proba(lacking_age)[:, 1], atol=1e-6)


def test_an_input_that_the_model_cannot_take_empty_takes_its_mean():
    fill_lactate = make_column_transformer((SimpleImputer(add_indicator=True), ["lactate"]), remainder="passthrough")
    model = make_pipeline(fill_lactate, LogisticRegression()).fit(TRAIN, Y[:300])
    own = model.predict_proba(UNSEEN.assign(age=TRAIN["age"].mean()))[:, 1]
    np.testing.assert_allclose(fl.shapley(head_of(model), UNSEEN, missing=["age"]).prediction, own, atol=1e-6)


def test_gaps_are_refused_for_a_model_that_takes_none():
    with pytest.raises(InputError, match="'lactate' holds NaN, which the model does not take"):
        head_of(LogisticRegression().fit(TRAIN.fillna(0), Y[:300]))
