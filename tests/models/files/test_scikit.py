"""A pipeline in a skops file gives its own probabilities, or is refused with the cause."""

import os
import pickle

import joblib
import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import export_graphviz

from fusionlens.errors import InputError
from fusionlens.models import adopt
from tests.models.files.clinic import (
    CATEGORIES,
    INPUTS,
    NUMBERS,
    TABLE,
    TRAIN,
    X,
    as_skops,
    audited,
    cohort_of,
    fitted,
    pipeline,
    probabilities,
    study_of,
)


def imputed_ordinal():
    encoded = make_pipeline(SimpleImputer(strategy="most_frequent"), OrdinalEncoder())
    logs = make_pipeline(SimpleImputer(add_indicator=True), FunctionTransformer(np.log1p))
    numbers = make_column_selector("Age|lactate", dtype_include=np.number)
    return make_pipeline(make_column_transformer((logs, numbers), (encoded, slice(2, 5))), LogisticRegression())


def two_stages():
    filled = make_column_transformer((SimpleImputer(), [1]), remainder="passthrough")
    encoded = make_column_transformer((OneHotEncoder(), [2, 3, 4]), remainder="passthrough")
    return make_pipeline(filled, encoded, LogisticRegression(max_iter=500))


MODELS = {
    "logistic": lambda: pipeline(LogisticRegression()),
    "forest": lambda: pipeline(RandomForestClassifier(5, random_state=0)),
    "imputed ordinal": imputed_ordinal,
    "two stages": two_stages,
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=5, categorical_features=CATEGORIES),
    "search": lambda: GridSearchCV(pipeline(LogisticRegression()), {"logisticregression__C": [1]}, cv=2),
    "calibrated": lambda: CalibratedClassifierCV(pipeline(LinearSVC()), cv=2),
    "voting": lambda: VotingClassifier([("a", pipeline(LogisticRegression())), ("b", two_stages())], voting="soft"),
}


@pytest.fixture(scope="module")
def logistic(tmp_path_factory):
    model = fitted(pipeline(LogisticRegression()))
    return model, as_skops(model, tmp_path_factory.mktemp("logistic"))


@pytest.mark.parametrize("kind", MODELS)
def test_the_probabilities_are_the_model_s_own(kind, tmp_path):
    model = fitted(MODELS[kind]())
    np.testing.assert_allclose(audited(as_skops(model, tmp_path)), model.predict_proba(X)[:, 1], atol=1e-12)


@pytest.mark.parametrize("flag", [TABLE["sex"] == "M", (TABLE["sex"] == "M").where(TABLE["ward"].notna())])
def test_categories_of_true_and_false(flag, tmp_path):
    x = X.assign(sex=flag)
    model = fitted(pipeline(LogisticRegression()), x)
    given = audited(as_skops(model, tmp_path), TABLE.assign(sex=flag))
    np.testing.assert_allclose(given, model.predict_proba(x)[:, 1])


def test_a_model_without_probabilities_gives_its_scores(tmp_path):
    model = fitted(pipeline(LinearSVC()))
    np.testing.assert_allclose(audited(as_skops(model, tmp_path)), expit(model.decision_function(X)))


def test_sparse_support_vectors_need_no_trust(tmp_path):
    encoded = make_column_transformer((OneHotEncoder(), CATEGORIES), (SimpleImputer(), NUMBERS), sparse_threshold=1)
    model = fitted(make_pipeline(encoded, SVC()))
    np.testing.assert_allclose(audited(as_skops(model, tmp_path)), expit(model.decision_function(X)))


def test_columns_that_the_pipeline_drops_need_no_input(tmp_path):
    model = fitted(pipeline(LogisticRegression()), TABLE)
    np.testing.assert_allclose(audited(as_skops(model, tmp_path)), model.predict_proba(TABLE)[:, 1])


def test_a_panel_s_columns_are_matched_by_name(logistic):
    model, file = logistic
    inputs = {"labs": {"kind": "number", "columns": NUMBERS[::-1]}} | {name: INPUTS[name] for name in CATEGORIES}
    np.testing.assert_allclose(audited(file, inputs=inputs), model.predict_proba(X)[:, 1])


def test_other_names_and_spellings_are_mapped_or_refused(logistic):
    model, file = logistic
    table = TABLE.assign(sex=TABLE["sex"].map({"F": "woman", "M": "man"}), ward=TABLE["ward"].str.upper())
    table = table.rename(columns={"lactate": "lac"})
    inputs = {name.replace("lactate", "lac"): spec for name, spec in INPUTS.items()}
    with pytest.raises(InputError, match="takes 'lactate', which the study lacks"):
        audited(file, table, inputs=inputs)
    mapped = {"inputs": inputs, "forward": {"lactate": "lac"}}
    with pytest.raises(InputError, match="man', which the model does not know"):
        audited(file, table, **mapped)
    given = audited(file, table, **mapped, preprocessing={"sex": {"levels": ["woman", "man"]}})
    np.testing.assert_allclose(given, model.predict_proba(X)[:, 1])
    given = audited(file, preprocessing={"sex": {"levels": ["M", "F"]}})  # names count, and not their order
    np.testing.assert_allclose(given, model.predict_proba(X)[:, 1])


def test_a_new_value_is_given_to_a_model_that_takes_it_and_is_absent_for_another(logistic, tmp_path):
    new = TABLE[:3].assign(ward="annex")
    strict = fitted(imputed_ordinal())
    for model, file, ward in [(*logistic, "annex"), (strict, as_skops(strict, tmp_path), np.nan)]:
        study = study_of(file)
        adopted = adopt(cohort_of(study), study)
        cohort = cohort_of(study, new)
        own = model.predict_proba(new[X.columns].assign(ward=np.full(3, ward, object)))[:, 1]
        np.testing.assert_allclose(probabilities(adopted, cohort), own)
        assert adopted.encode(cohort).table["problem"].str.contains("annex").all()


def test_a_gap_takes_the_mean_or_the_named_value_where_the_model_takes_no_nan(tmp_path):
    inputs = {name: INPUTS[name] for name in ("lactate", "age")}
    model = fitted(LogisticRegression(), X[NUMBERS].fillna(1.5))
    file = as_skops(model, tmp_path)
    for fill, settings in [(X["lactate"][TRAIN].mean(), {}), (1.5, {"preprocessing": {"lactate": {"absent": 1.5}}})]:
        own = model.predict_proba(X[NUMBERS].fillna(fill))[:, 1]
        np.testing.assert_allclose(audited(file, inputs=inputs, **settings), own)


def test_a_logarithm_gets_no_number_that_was_nudged_below_zero(tmp_path):
    study = study_of(as_skops(fitted(imputed_ordinal()), tmp_path))
    model = adopt(cohort_of(study), study)
    z = model.encode(cohort_of(study)).z
    assert np.isfinite(model.head(z).logits(z - 100)).all()


def test_the_order_of_unnamed_columns_is_never_guessed(tmp_path):
    model = fitted(pipeline(LogisticRegression(), [2, 3, 4], [0, 1]), X.to_numpy())
    file = as_skops(model, tmp_path)
    with pytest.raises(InputError, match=r"5 columns without names.*`model.columns`"):
        audited(file)
    with pytest.raises(InputError, match="takes 'lactate' as a category"):
        audited(file, columns=["age", "sex", "lactate", "ward", "stage"])
    given = audited(file, columns=["age", "lactate", *CATEGORIES])
    np.testing.assert_allclose(given, model.predict_proba(X.to_numpy())[:, 1])


def test_classes_are_matched_by_name(tmp_path):
    model = fitted(pipeline(LogisticRegression()), label="outcome")
    label = {"column": "outcome", "positive": "died"}
    np.testing.assert_allclose(audited(as_skops(model, tmp_path), label=label), model.predict_proba(X)[:, 0])
    table = TABLE.assign(outcome=TABLE["outcome"].mask((TABLE["died"] == 1) & (TABLE["sex"] == "M"), "hospice"))
    merged = {"column": "outcome", "positive": ["died", "hospice"]}
    np.testing.assert_allclose(audited(tmp_path / "model.skops", table, label=merged), model.predict_proba(X)[:, 0])
    with pytest.raises(InputError, match="contradicts the model's own order"):
        audited(tmp_path / "model.skops", label=label, classes=["survived", "died"])

    model = fitted(pipeline(LogisticRegression()), label="grade")
    label = {"column": "grade", "classes": ["mild", "moderate", "grave"]}
    np.testing.assert_allclose(audited(as_skops(model, tmp_path), label=label), model.predict_proba(X)[:, [1, 2, 0]])
    with pytest.raises(InputError, match="read as 3 classes"):
        audited(tmp_path / "model.skops")


def test_target_picks_one_of_several_findings(tmp_path):
    findings = np.column_stack([TABLE["sex"] == "M", TABLE["stage"] > 1, TABLE["died"]])
    model = pipeline(MultiOutputClassifier(LogisticRegression())).fit(X[TRAIN], findings[TRAIN])
    with pytest.raises(InputError, match="`target`"):
        audited(as_skops(model, tmp_path))
    np.testing.assert_allclose(audited(tmp_path / "model.skops", target=2), model.predict_proba(X)[2][:, 1])


def halved(table):
    return table / 2


def test_only_listed_code_is_trusted(tmp_path):
    model = fitted(pipeline(make_pipeline(FunctionTransformer(halved), LogisticRegression())))
    file = as_skops(model, tmp_path)
    with pytest.raises(InputError, match=r"test_scikit.halved.*`model.trusted`"):
        audited(file)
    np.testing.assert_allclose(audited(file, trusted=f"{__name__}.halved"), model.predict_proba(X)[:, 1])


class Ratio(BaseEstimator):
    """A first step that picks its columns by name, and keeps no record of them."""

    def fit(self, table, y):
        return self

    def transform(self, table):
        return table.assign(lactate=table["lactate"] / table["Age (years)"])


def test_a_first_step_of_your_own_gets_the_columns_that_you_list(tmp_path):
    model = fitted(make_pipeline(Ratio(), pipeline(LogisticRegression())))
    given = audited(as_skops(model, tmp_path), trusted=f"{__name__}.Ratio", columns=list(X))
    np.testing.assert_allclose(given, model.predict_proba(X)[:, 1])


def test_a_function_of_scikit_learn_that_writes_files_is_not_trusted(tmp_path):
    with pytest.raises(InputError, match=r"export_graphviz.*`model.trusted`"):
        audited(as_skops(FunctionTransformer(export_graphviz), tmp_path))


class Bomb:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_a_pickle_is_never_opened_whatever_it_is_called(tmp_path):
    for name in ("model.pkl", "model.skops", "model.onnx"):
        (tmp_path / name).write_bytes(pickle.dumps(Bomb(tmp_path / "ran")))
    joblib.dump(Bomb(tmp_path / "ran"), tmp_path / "model.joblib", compress=3)
    for file in tmp_path.glob("model.*"):
        with pytest.raises(InputError, match=r"is a pickle.*skops.io.dump"):
            audited(file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"inputs": INPUTS | {"grade": {"kind": "category"}}}, "does not take 'grade'"),
        ({"inputs": INPUTS | {"stage": {"kind": "number"}}}, "takes 'stage' as a category"),
        ({"inputs": INPUTS | {"Sex": {"kind": "category", "column": "sex"}}}, "could mean 'Sex' or 'sex'"),
        ({"columns": list(INPUTS)}, "has its own names and order"),
        ({"forward": {"weight": "age"}}, "'weight', which the model does not take"),
        ({"forward": {"lactate": "weight"}}, "neither an input nor a column"),
        ({"output": "logits"}, "gives probabilities"),
        ({"select": "risk"}, "several outputs"),
        ({"classes": ["a", "b"]}, "must name each of the study's classes"),
        ({"label": {"column": "died", "positive": 0}}, "does not name its classes"),
        ({"preprocessing": {"sex": {"levels": ["M", "other"]}}}, "in the model's order"),
        ({"preprocessing": {"age": {"cut": "cnn"}}}, "cannot have `cut`"),
        ({"factory": "nets:Net"}, "either `file`"),
    ],
)
def test_wrong_settings_are_refused_with_the_cause(logistic, settings, cause):
    with pytest.raises(InputError, match=cause):
        audited(logistic[1], **settings)


def test_wrong_files_are_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        audited(tmp_path / "model.skops")
    with pytest.raises(InputError, match="no fitted classifier"):
        audited(as_skops(fitted(pipeline(LinearRegression())), tmp_path))
    (tmp_path / "model.skops").write_text("")
    with pytest.raises(InputError, match="no model file that FusionLens reads"):
        audited(tmp_path / "model.skops")
