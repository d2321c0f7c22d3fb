"""A column of predictions and a black box give, as far as they are able, the answers of the fusion head."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

import fusionlens as fl
from fusionlens.attribution import integrated_gradients
from fusionlens.auditing.question import LeftOut
from fusionlens.errors import InputError
from fusionlens.head import BlackBox, FeaturePredictor, InputPredictor, PredictionColumn
from fusionlens.reliability import ReliabilityAssessment
from fusionlens.report import Report
from fusionlens.storage import records
from tests.heads import mlp, normal, singles

INPUTS = {"image": 4, "age": 1, "lab": 1}
Z = normal(900, 6).astype(np.float64).clip(-2, 2)  # so that the head finds no row out of range
PATIENTS = np.arange(900) // 2
SITES = pd.DataFrame({"site": np.where(np.arange(900) % 3, "north", "south")})
HALVES = slice(300, 600), slice(600, None)


def model(classes):
    """A head, its logits (rows, classes), and labels that follow them."""
    net = mlp(6, classes, gain=20).double()
    net[-1].bias.data -= net(torch.tensor(Z)).mean(0).detach()
    logits = net(torch.tensor(Z)).detach().numpy()
    y = (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(1)
    return fl.FusionHead(net, INPUTS, Z[:300], threshold="balanced"), logits, y


def as_inputs(z):
    return {"image": z[:, :4].reshape(-1, 2, 2), "age": z[:, 4], "lab": z[:, 5]}


def black_box(head):
    def run(rows):
        return head.module(torch.tensor(np.column_stack([rows["image"].reshape(-1, 4), rows["age"], rows["lab"]])))

    absent = {name: values[0] for name, values in as_inputs(head.moments.absent[None]).items()}
    return BlackBox(run, absent, classes=head.classes, threshold="balanced")


def audit(predictor, rows_at, y, missing=None, **options):
    samples = [
        fl.Sample(rows_at(half), y[half], PATIENTS[half], None if missing is None else missing[half], SITES[half])
        for half in HALVES
    ]
    return fl.audit(predictor, *samples, **options)


def assert_same(first, second, keys):
    flat = [pd.json_normalize({key: report.summary[key] for key in keys}) for report in (first, second)]
    pd.testing.assert_frame_equal(*flat, atol=1e-6)
    pd.testing.assert_frame_equal(*(pd.DataFrame(report.summary["subgroups"]) for report in (first, second)))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_column_of_predictions_gets_the_head_s_performance_and_reliability(classes, tmp_path):
    head, logits, y = model(classes)
    risks = softmax(logits, 1)
    column = pd.Series(risks[:, 1]) if classes == 2 else risks
    report = audit(PredictionColumn(classes=classes, threshold="balanced"), lambda half: column[half], y)
    expected = audit(head, lambda half: Z[half], y, compare=[])
    assert_same(report, expected, ["model", "deferral", "cohort"])
    assert report.summary["reliability"]["calibration"] == pytest.approx(expected.summary["reliability"]["calibration"])

    assert isinstance(report.results.importance, LeftOut) and isinstance(report.results.missing, LeftOut)
    assert not {"importance", "missing"} & report.summary.keys()
    assert report.summary["reliability"]["out_of_range"] is None
    assert report.html().count("This question was left out, as it needs a model that can be run") == 2
    assert "out of range was left out" in report.html()
    records.save(report.results.reliability, tmp_path)
    assert records.load(ReliabilityAssessment, tmp_path).curves == report.results.reliability.curves


@pytest.mark.parametrize("classes", [2, 3])
def test_a_black_box_gets_the_head_s_importance_missing_inputs_and_reliability(classes):
    head, _, y = model(classes)
    missing = pd.DataFrame({"lab": np.arange(900) % 4 == 0})
    costs = {"image": 50, "lab": 2}
    report = audit(black_box(head), lambda half: as_inputs(Z[half]), y, missing, costs=costs)
    expected = audit(head, lambda half: Z[half], y, missing, costs=costs, compare=[])
    assert_same(report, expected, ["model", "importance", "deferral"])
    for table in ("falls", "moves"):
        pd.testing.assert_frame_equal(*(getattr(one.results.importance, table) for one in (report, expected)))
    pd.testing.assert_frame_equal(*(one.results.missing.table.drop(columns="linear") for one in (report, expected)))
    pd.testing.assert_frame_equal(report.results.missing.cheapest, expected.results.missing.cheapest)
    assert list(report.results.importance.shares) == ["reliance", "permutation", "shap"]
    appendix = Report("", report.results.chapters(tuple("abc"[:classes]), papers=True))
    assert "Only the methods that score whole inputs were run" in appendix.html()


def test_a_black_box_s_sampled_shapley_values_are_the_head_s():
    net, z = mlp(14).double(), normal(40, 14).astype(np.float64)
    head = fl.FusionHead(net, singles(14), z)
    box = BlackBox(
        lambda rows: net(torch.tensor(np.column_stack(list(rows.values())))),
        dict(zip(singles(14), z.mean(0), strict=True)),
    )
    frame = pd.DataFrame(z[:3], ["a", "b", "c"], list(singles(14)))
    pd.testing.assert_frame_equal(fl.shapley(box, frame).values, fl.shapley(head, frame).values, atol=1e-5)


def test_a_black_box_keeps_its_inputs_types_and_the_caller_s_rows():
    seen = {}

    def run(rows):
        seen.update({name: values.copy() for name, values in rows.items()})
        rows["scan"] *= 0
        return np.zeros(len(rows["scan"]))

    box = BlackBox(run, {"scan": 0, "dose": 0.5, "visits": np.nan, "ward": "not known"})
    given = {"scan": np.ones((2, 3), np.uint8), "dose": np.ones(2, np.float32), "visits": [1, 2], "ward": ["a", "b"]}
    rows = box.rows(given, missing=[[], ["scan", "dose", "visits", "ward"]])
    box.logits(rows.z)
    assert (seen["scan"].dtype, seen["dose"].dtype) == (np.uint8, np.float32)
    assert seen["ward"].tolist() == ["a", "not known"] and np.isnan(seen["visits"]).tolist() == [False, True]
    assert rows.z["scan"].sum() == 3 and given["scan"].all()


def test_each_predictor_takes_the_steps_that_it_can():
    head = model(2)[0]
    steps = [
        (isinstance(predictor, InputPredictor), isinstance(predictor, FeaturePredictor))
        for predictor in (PredictionColumn(), black_box(head), head)
    ]
    assert steps == [(False, False), (True, False), (True, True)]


BOX = BlackBox(lambda rows: rows["age"], {"age": 0.0})
AGES, RISKS, Y = {"age": Z[:40, 0]}, np.linspace(0.1, 0.9, 40), np.arange(40) % 2
REFUSALS = {
    "`importance` needs a model that can be run again": lambda: fl.importance(PredictionColumn(), RISKS, Y),
    "`missing_inputs` needs a model that can be run": lambda: fl.missing_inputs(PredictionColumn(), RISKS, Y),
    "`method` cannot be obeyed": lambda: fl.audit(PredictionColumn(), (RISKS, Y), (RISKS, Y), method="shap"),
    "`costs` cannot be obeyed": lambda: fl.audit(PredictionColumn(), (RISKS, Y), (RISKS, Y), costs={"age": 1}),
    "'cosine' needs fusion features": lambda: fl.audit(PredictionColumn(), (RISKS, Y), (RISKS, Y), compare=["cosine"]),
    "This model has no inputs": lambda: PredictionColumn().rows(RISKS, missing=["age"]),
    "outside 0 to 1": lambda: fl.audit(PredictionColumn(), (100 * RISKS, Y), (RISKS, Y)),
    "hold NaN": lambda: PredictionColumn().rows([0.5, np.nan]),
    "hold text": lambda: PredictionColumn().rows(["high"]),
    "expected .rows, 3": lambda: PredictionColumn(classes=3).rows(RISKS),
    "'lime' needs fusion features": lambda: fl.importance(BOX, AGES, Y, method="lime"),
    "`by='column'` needs fusion features": lambda: fl.shapley(BOX, AGES, by="column"),
    "`integrated_gradients` needs fusion features": lambda: integrated_gradients(BOX, AGES),
    "'umap' needs fusion features": lambda: fl.Reliability(BOX, "umap"),
    "no input 'age'": lambda: BOX.rows({"lab": [1]}),
    "a dictionary or a data frame": lambda: BOX.rows(Z),
    "same number of rows": lambda: BlackBox(len, {"a": 0, "b": 0}).rows({"a": [1], "b": [1, 2]}),
    "absent value has shape": lambda: BlackBox(len, {"a": [0, 0]}).rows({"a": Z}),
    "returned shape": lambda: fl.shapley(BlackBox(lambda rows: rows["a"], {"a": 0}), {"a": Z}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_a_predictor_cannot_do_is_refused_by_name(cause):
    with pytest.raises(InputError, match=cause):
        REFUSALS[cause]()
