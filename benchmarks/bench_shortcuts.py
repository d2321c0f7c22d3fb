"""A corner marker on real X-rays, where the label depends only on the site. Needs the real test data."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Result
from benchmarks.subgroup_cohorts import marked_films
from fusionlens.fairness import FOUND, Outcomes, Traits, find_shortcuts
from fusionlens.fairness.probes import FeatureBlock
from fusionlens.inputs import ImageInput
from fusionlens.models import encode_frozen

FILMS = 600  # of as many patients. Half train a model, and half judge it
TRIALS = 100


def main():
    if not (folder := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result("A corner marker on real X-rays", "not run: FUSIONLENS_TEST_DATA is not set")
        return
    yield from simulate(*_encoded(Path(folder, "nih_cxr14")))


def simulate(plain, marked):
    what = f"A corner marker, {FILMS // 2} films to train and as many to judge"
    share, probe = _found(plain, marked)
    yield Result(f"{what}: found", f"{share:.0%}; the probe's AUROC is {probe:.2f}", "90%", share >= 0.9)
    share, probe = _found(plain, plain)
    yield Result(
        "The same without a marker: a warning", f"{share:.0%}; the probe's is {probe:.2f}", "10%", share <= 0.1
    )


def _found(plain, marked):
    """The share of trials with a shortcut, and the probe's mean AUROC."""
    rng = np.random.default_rng(0)
    answers = []
    for _ in range(TRIALS):
        features, y, site = marked_films(rng, plain, marked)
        train, test = np.split(rng.permutation(len(y)), 2)
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01)).fit(features[train], y[train])
        risks = model.predict_proba(features[test])[:, 1]
        image = FeatureBlock(np.arange(len(test)), features[test])
        traits = Traits(pd.DataFrame({"site": site[test]}), features={"xray": [image]})
        answers.append(find_shortcuts(Outcomes.of(y[test], risks, risks >= y[train].mean()), traits))
    return np.mean([one.verdict == FOUND for one in answers]), np.mean([one.probes["auroc"] for one in answers])


def _encoded(folder):
    """ResNet-18's features of each film as it is, and with an "L" of 16 by 12 pixels in a corner."""
    table = pd.read_csv(next(folder.glob("Data_Entry_2017*.csv"))).drop_duplicates("Patient ID")[:FILMS]
    files = {file.stem: file for file in folder.rglob("*.jpg")}
    films = np.stack([np.asarray(Image.open(files[Path(name).stem])) for name in table["Image Index"]])[:, None]
    marked = films.copy()
    marked[..., 8:24, 8:12] = marked[..., 20:24, 8:20] = 255
    spec = ImageInput(kind="image", encoder="resnet18.a1_in1k", frozen=True)
    return np.split(encode_frozen({"xray": np.concatenate([films, marked])}, {"xray": spec}).values["xray"], 2)
