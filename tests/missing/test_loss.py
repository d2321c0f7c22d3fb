import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, roc_auc_score

import fusionlens as fl
from benchmarks.patients import WEIGHTS, Patients
from fusionlens.head import Folds
from fusionlens.missing import assess_missing

SHARES = {"xray": 0.6, "lab": 0.3, "age": 0.1}


@pytest.fixture(scope="module")
def head():
    return Patients().head()


@pytest.fixture(scope="module")
def rows():
    return Patients().draw(2000, 0)


@pytest.fixture(scope="module")
def wide():
    """Fourteen inputs, of which the first three matter."""
    rng, weights = np.random.default_rng(0), torch.tensor([2.0, 2, 2, *[0.01] * 11])
    z = rng.normal(size=(600, 14)).astype(np.float32)
    head = fl.FusionHead(lambda rows: rows @ weights, dict.fromkeys("abcdefghijklmn", 1), z)
    return head, z, (z @ weights.numpy() + rng.logistic(size=600) > 0).astype(int)


def test_every_subset_matches_imputing_by_hand(head, rows):
    table = fl.missing_inputs(head, rows.z, rows.y, metric="accuracy", shares=SHARES).table
    assert table["missing"].nunique() == 16
    absent = np.r_[head.train[:, :6].mean(0), 1, 0]
    for line in table.itertuples():
        z = rows.z.copy()
        for name in line.missing:
            z[:, head.layout.slices[name]] = absent[head.layout.slices[name]]
        assert line.expected == pytest.approx(accuracy_score(rows.y, z @ WEIGHTS >= 0))
        assert line.auroc == pytest.approx(roc_auc_score(rows.y, z @ WEIGHTS), abs=1e-5)
        assert line.low < line.expected < line.high


def test_the_linear_rule_uses_the_published_average(head, rows):
    z, y = rows.z[:300], rows.y[:300]
    loss, shares = fl.missing_inputs(head, z, y), fl.importance(head, z, y, method="average").table["share"]
    full = loss.without()["expected"]
    assert loss.without("xray", "age")["linear"] == pytest.approx(full - shares[["xray", "age"]].sum() * (full - 0.5))


def test_measuring_foretells_test_rows_better_than_the_rule(head, rows):
    test = Patients().draw(20_000, 1)
    evaluation = fl.missing_inputs(head, rows.z, rows.y, shares=SHARES).evaluate(test.z, test.y)
    assert evaluation.errors.loc["expected", "worst"] < min(0.03, evaluation.errors.loc["given", "worst"] / 2)
    slope, intercept = np.polyfit(evaluation.shares["given"], evaluation.table["observed"], 1)
    assert evaluation.errors.loc["given", ["slope", "intercept"]].tolist() == pytest.approx([slope, intercept])


def test_at_low_prevalence_losing_the_image_is_no_gain():
    patients = Patients(-3.7)
    rows = patients.draw(2000, 0)
    fixed, balanced = (
        fl.missing_inputs(patients.head(threshold=threshold), rows.z, rows.y, shares=SHARES)
        for threshold in (0.3, "balanced")
    )
    assert fixed.without("xray", "lab")["one_class"]
    assert fixed.table["threshold"].to_numpy() == pytest.approx(0.3)
    without, full = balanced.without("xray"), balanced.without()
    assert without["loss_low"] > 0.05
    assert 0.6 < without["balanced_accuracy"] < full["balanced_accuracy"]
    assert without["threshold"] < full["threshold"]


def test_past_a_dozen_inputs_only_likely_subsets_are_measured(wide):
    head, z, y = wide
    missing = [["d", "e", "f"] if row % 3 else [] for row in range(len(z))]
    loss = fl.missing_inputs(head, z, y, missing=missing, patterns=[["a", "m", "n"]], shares={"a": 1})
    assert loss.table["missing"].map(len).value_counts().to_dict() == {0: 1, 1: 14, 2: 91, 3: 2, 14: 1}
    assert {("d", "e", "f"), ("a", "m", "n")} <= set(loss.table["missing"])
    assert loss.without("a", "b", "c")["expected"] < 0.6


def test_the_cheapest_set_drops_what_costs_and_does_not_help(head, rows, wide):
    sets = fl.missing_inputs(head, rows.z, rows.y, shares=SHARES).cheapest({"xray": 50, "lab": 5, "sex": 1})
    assert sets[sets["keeps"]].iloc[0][["uses", "cost"]].tolist() == [("xray", "lab", "age"), 55]
    many, z, y = wide
    costs, sample = dict.fromkeys(many.layout.names, 1), fl.Sample(z, y)
    assessed = assess_missing(Folds.single(many, sample, sample), pd.DataFrame({"average": {"a": 1}}), costs=costs)
    for sets in (fl.missing_inputs(many, z, y, shares={"a": 1}).cheapest(costs), assessed.cheapest):
        assert sets[sets["keeps"]].iloc[0]["uses"] == ("a", "b", "c")


def test_bad_input_names_its_cause(head, rows):
    with pytest.raises(ValueError, match="one class"):
        fl.missing_inputs(head, rows.z, np.zeros(2000))
    with pytest.raises(ValueError, match="Unknown metric"):
        fl.missing_inputs(head, rows.z, rows.y, metric="f1")
    with pytest.raises(ValueError, match="Unknown input 'mri'"):
        fl.missing_inputs(head, rows.z, rows.y, patterns=[["mri"]])
    with pytest.raises(ValueError, match="negative"):
        fl.missing_inputs(head, rows.z, rows.y, shares=SHARES).cheapest({"xray": -1})
