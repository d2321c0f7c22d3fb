"""XGBoost and LightGBM models get gaps as NaN and categories as they were trained on them."""

import sys

import numpy as np
import pandas as pd
import pytest

from fusionlens.errors import InputError
from tests.models.files.clinic import CATEGORIES, NUMBERS, TABLE, TRAIN, X, as_skops, audited, fitted, pipeline

xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")

WARDS = ["south", "north", "intensive care"]
TYPED = X.astype(dict.fromkeys(CATEGORIES, "category"))
CODES = X.assign(sex=(X["sex"] == "F") * 1, ward=X["ward"].map({ward: code for code, ward in enumerate(WARDS)}))
LEVELS = {"sex": {"levels": ["M", "F"], "encoding": "code"}, "ward": {"levels": WARDS, "encoding": "code"}}
TABLES = {
    "categories": (TYPED, {}),
    "dummies": (pd.get_dummies(X, drop_first=True), {}),
    "dummies of gaps": (pd.get_dummies(X, columns=CATEGORIES[:2], dummy_na=True), {}),
    "codes": (CODES, {"preprocessing": LEVELS}),
    "array": (CODES.to_numpy(), {"preprocessing": LEVELS, "columns": NUMBERS + CATEGORIES}),
}
LIBRARIES = ["xgboost", "lightgbm"]


def classifier(library, **options):
    if library == "xgboost":
        return xgboost.XGBClassifier(n_estimators=10, max_depth=3, enable_categorical=True, n_jobs=1, **options)
    return lightgbm.LGBMClassifier(n_estimators=10, min_data_per_group=5, n_jobs=1, verbose=-1, **options)


def saved(model, folder, suffix=".json"):
    file = folder / ("model.txt" if hasattr(model, "booster_") else f"model{suffix}")
    getattr(model, "booster_", model).save_model(file)
    return file


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", TABLES)
def test_the_probabilities_are_the_model_s_own(library, kind, tmp_path):
    x, settings = TABLES[kind]
    model = fitted(classifier(library), x)
    np.testing.assert_allclose(audited(saved(model, tmp_path), **settings), model.predict_proba(x)[:, 1], atol=1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
def test_boosted_trees_in_a_skops_file(library, tmp_path):
    for model, x in [(classifier(library), TYPED), (pipeline(classifier(library)), X)]:
        own = fitted(model, x).predict_proba(x)[:, 1]
        np.testing.assert_allclose(audited(as_skops(model, tmp_path)), own, atol=1e-12)


def test_a_model_that_stopped_early_uses_its_best_round(tmp_path):
    model = classifier("xgboost", early_stopping_rounds=3, learning_rate=1)
    model.fit(TYPED[TRAIN], TABLE["died"][TRAIN], eval_set=[(TYPED[~TRAIN], TABLE["died"][~TRAIN])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    np.testing.assert_allclose(audited(saved(model, tmp_path, ".ubj")), model.predict_proba(TYPED)[:, 1], atol=1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
def test_classes_that_are_only_counted_must_be_named(library, tmp_path):
    for label, order in [
        ({"column": "grade", "classes": ["mild", "moderate", "grave"]}, [1, 2, 0]),
        ({"column": "outcome", "positive": "died"}, 0),
    ]:
        names, codes = np.unique(TABLE[label["column"]], return_inverse=True)
        model = classifier(library).fit(TYPED[TRAIN], codes[TRAIN])
        with pytest.raises(InputError, match="does not name its classes"):
            audited(saved(model, tmp_path), label=label)
        given = audited(saved(model, tmp_path), label=label, classes=list(names))
        np.testing.assert_allclose(given, model.predict_proba(TYPED)[:, order], atol=1e-6)


def test_the_training_rows_may_show_that_1_is_the_positive_class(tmp_path):
    model = fitted(classifier("xgboost"), TYPED)
    given = audited(saved(model, tmp_path), label={"column": "outcome", "positive": "died"})
    np.testing.assert_allclose(given, model.predict_proba(TYPED)[:, 1], atol=1e-12)


def test_codes_and_indicators_are_never_guessed(tmp_path):
    with pytest.raises(InputError, match="as numbers, and its file does not say which"):
        audited(saved(fitted(classifier("xgboost"), CODES), tmp_path))
    with_hormone = pd.get_dummies(X).assign(sex_hormone=1.0)
    with pytest.raises(InputError, match="the sex 'hormone', which no row has"):
        audited(saved(fitted(classifier("xgboost"), with_hormone), tmp_path))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_missing_library_and_a_file_that_is_cut_short_are_named(library, tmp_path, monkeypatch):
    file = saved(fitted(classifier(library), TYPED), tmp_path)
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(InputError, match="cannot be loaded as a"):
        audited(file)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=f"its `{library}` extra"):
        audited(file)
