"""Each sort of own model goes all the way: the audit, storage, scores, evaluation and serving."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fusionlens as fl
from fusionlens.auditing.stored import StoredAudit
from fusionlens.models import adopt
from fusionlens.scoring import Scorer
from fusionlens.scoring.examples import examples
from fusionlens.scoring.serving import answer
from fusionlens.storage import records
from fusionlens.study import Study
from tests.cohorts import head_and_samples, toy
from tests.models.files import clinic
from tests.own_models import FilmNet


def pipeline_file(folder):
    """A study, its table, and the model's own probabilities."""
    inputs = {name: clinic.INPUTS[name] for name in ("lactate", "ward")}
    x = clinic.TABLE[list(inputs)]
    model = clinic.fitted(clinic.pipeline(LogisticRegression(), ["ward"], ["lactate"]), x)
    study = clinic.study_of(clinic.as_skops(model, folder), inputs=inputs)
    return study, clinic.TABLE.assign(label=clinic.TABLE["died"]), model.predict_proba(x)[:, 1]


def early_fusion(folder, branches):
    torch.manual_seed(0)
    net, cohort = FilmNet(branches), toy(150)[0]
    torch.save(net.state_dict(), folder / "net.pt")
    table = cohort.table.assign(scan=cohort.table["id"] + ".png")
    for name, pixels in zip(table["scan"], cohort.pixels["scan"], strict=True):
        Image.fromarray(pixels[0]).save(folder / name)
    model = {
        "factory": "tests.own_models:FilmNet",
        "arguments": {"branches": branches},
        "weights": folder / "net.pt",
        "preprocessing": {"age": {"mean": 50, "std": 10}, "sex": {"levels": ["M", "F"]}},
        "forward": {"image": "scan", "tabular": ["sex", "age"]},
        "output": "logits",
    }
    inputs = {"scan": {"kind": "image", "size": 16}, "age": {"kind": "number"}, "sex": {"kind": "category"}}
    study = Study(name="film", source=folder, data={"kind": "table", "split": "split"}, inputs=inputs, model=model)
    tabular = np.column_stack([table["sex"] == "M", table["sex"] == "F", (table["age"] - 50) / 10])
    out = net(torch.tensor(cohort.pixels["scan"]) / 255, torch.tensor(tabular).float())
    return study, table, out[:, 0].sigmoid().detach().numpy()


@pytest.mark.filterwarnings("ignore:.*validation")
@pytest.mark.parametrize("sort", ["file", "wide", "whole"])
def test_the_model_s_own_output_is_audited_scored_evaluated_and_served(sort, tmp_path):
    study, table, own = pipeline_file(tmp_path) if sort == "file" else early_fusion(tmp_path, sort == "whole")
    cohort = clinic.cohort_of(study, table)
    model = adopt(cohort, study)
    features = model.encode(cohort)
    assert (features.wide is not None, getattr(model, "whole", False)) == (sort != "file", sort == "whole")
    report = fl.audit(*head_and_samples(study, model, features), compare=[])
    test = (table["split"] == "test").to_numpy()
    own_auroc = pytest.approx(roc_auc_score(table["label"][test], own[test]), abs=1e-6)
    assert report.summary["model"]["auroc"] == own_auroc
    records.save(StoredAudit.of(study, cohort, model, features, report.results), tmp_path / "audit")
    (study.model.file if sort == "file" else study.model.weights).unlink()

    audit = StoredAudit.load(tmp_path / "audit")
    assert examples(audit, cohort, features).chapters
    evaluation = fl.evaluate(audit, table, images=tmp_path)
    assert evaluation.results.performance.loc["auroc"].iloc[0] == own_auroc
    assert evaluation.summary["judged"]["left_out"] == (~test).sum()

    new = table[:6].copy()
    first_input = next(iter(study.inputs))
    new.loc[0, [first_input, "age"]] = np.nan, 1e300  # which must not stop the other rows
    scores = fl.score(audit, new, images=tmp_path).table
    np.testing.assert_allclose(scores["model_output"][1:], own[1:6], atol=1e-6)
    assert first_input in scores["missing"][0]
    number = "lactate" if sort == "file" else "age"
    wrong = table[:1].assign(**{number: 900.0})
    if sort != "file":
        Image.fromarray(np.tile(np.uint8([0, 0, 255, 255]), (16, 4))).save(tmp_path / "stripes.png")
        wrong["scan"] = "stripes.png"
    blamed = fl.score(audit, wrong, images=tmp_path).table["out_of_range_inputs"][0]
    assert blamed == (number if sort == "file" else "scan, age")
    if sort != "file":
        new["scan"] = [None, *(tmp_path / name for name in new["scan"][1:])]
    served = answer(Scorer(StoredAudit.load_shared(tmp_path / "audit" / "model")), new)
    for column in ("model_output", "risk", f"contribution_{first_input}"):
        np.testing.assert_allclose(served[column].astype(float), scores[column], atol=1e-6)
