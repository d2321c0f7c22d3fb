"""A simulated table with gaps and text categories, models fitted on it, and studies that name their files."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fusionlens.models import Model, adopt
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.storage import records
from fusionlens.study import Study
from fusionlens.study.loading import checked
from fusionlens.workflows.ingest import read_index

NUMBERS, CATEGORIES = ["Age (years)", "lactate"], ["sex", "ward", "stage"]
# In another order, and under other names, than the models have them.
INPUTS = {
    "ward": {"kind": "category"},
    "lactate": {"kind": "number"},
    "stage": {"kind": "category"},
    "age": {"kind": "number", "column": "Age (years)"},
    "sex": {"kind": "category"},
}


def _table(rows=500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Age (years)": rng.integers(30, 90, rows).astype(float),
            "lactate": rng.lognormal(0.5, 0.6, rows).round(2),
            "sex": rng.choice(["F", "M"], rows),
            "ward": rng.choice(["north", "south", "intensive care"], rows),
            "stage": rng.integers(1, 4, rows),
        }
    )
    risk = (table["Age (years)"] - 60) / 15 + np.log(table["lactate"]) + table["stage"] - 3 + (table["sex"] == "M")
    risk += (table["ward"] == "intensive care") + rng.normal(size=rows)
    table["died"] = (risk > 0).astype(int)
    table["outcome"] = np.where(risk > 0, "died", "survived")
    table["grade"] = pd.qcut(risk, 3, ["mild", "moderate", "grave"]).astype(str)
    table.loc[rng.random(rows) < np.where(risk > 0, 0.1, 0.4), "lactate"] = np.nan
    table.loc[rng.random(rows) < 0.1, "ward"] = np.nan
    return table.assign(
        id=np.arange(rows), patient=np.arange(rows), split=np.resize(["train"] * 3 + ["validation", "test"], rows)
    )


TABLE = _table()
X = TABLE[NUMBERS + CATEGORIES]
TRAIN = (TABLE["split"] == "train").to_numpy()


def fitted(model, x=X, label="died"):
    return model.fit(x[TRAIN], TABLE[label][TRAIN])


def pipeline(classifier, categories=CATEGORIES, numbers=NUMBERS):
    scaled = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoded = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((encoded, categories), (scaled, numbers)), classifier)


def as_skops(model, folder):
    pytest.importorskip("skops.io").dump(model, folder / "model.skops")
    return folder / "model.skops"


def study_of(file, label="died", inputs=INPUTS, **model):
    data = {"kind": "table", "split": "split", "label": label}
    settings = {"name": "own", "source": file.parent, "data": data, "inputs": inputs, "model": {"file": file, **model}}
    return checked(Study, settings | {"audit": {"compare": [], "folds": 0}}, "the study")


def cohort_of(study, table=TABLE):
    return decoded_cohort(read_index(study, study.source, frame=table), study.source / "images")


def probabilities(model, cohort):
    """What the audit takes the model's probabilities to be: (rows,) for two classes, else (rows, classes)."""
    encoded = model.encode(cohort)
    head = model.head(encoded.features)
    logits = head.logits(head.rows(encoded.features, missing=encoded.missing).z)
    return expit(logits[:, 0]) if logits.shape[1] == 1 else softmax(logits, 1)


def audited(file, table=TABLE, **settings):
    """`probabilities` for all of `table`, from the model as it is stored and read again."""
    study = study_of(file, **settings)
    cohort = cohort_of(study, table)
    records.save(adopt(cohort, study), file.parent / "stored")
    return probabilities(records.load(Model, file.parent / "stored"), cohort)
