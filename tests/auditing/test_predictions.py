"""The audit of predictions alone, as users have them: from Python, and in a study."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score

import fusionlens as fl
from fusionlens.auditing.predictions import _as_labels, _as_predictions
from fusionlens.errors import InputError
from fusionlens.study import Study

RNG = np.random.default_rng(0)
RISK = expit(RNG.normal(-1.5, 1.2, 1200)).round(2).clip(0.01, 0.75)
Y = RNG.random(1200) < 1.3 * RISK
POINTS = (8 - logit(RISK) + 2 * RNG.normal(size=1200)).round()
SITES = np.where(np.arange(1200) % 3, "north", "south")


def kinds(summary):
    return {warning["kind"]: warning for warning in summary["warnings"]}


def test_every_patient_is_judged_with_all_that_needs_no_inputs():
    risk = pd.Series(RISK, dtype="Float64").mask(np.arange(1200) < 20)
    summary = fl.audit_predictions(
        Y.tolist(),
        risk,
        patients=[f"P{row // 2}" for row in range(1200)],
        groups=SITES,
        operating_point={"risk": 0.2},
        against=pd.DataFrame({"points": POINTS, "copy": 100 * RISK}),
    ).summary
    y, flagged = Y[20:], RISK[20:] >= 0.2
    assert summary["model"]["patients"] == 590
    assert summary["model"]["net_benefit"] == pytest.approx(np.mean(flagged * np.where(y, 1, -0.25)))
    assert summary["calibration"]["observed_over_expected"] == pytest.approx(y.sum() / RISK[20:].sum())
    assert summary["baselines"]["points"]["auroc"] == pytest.approx(roc_auc_score(y, -POINTS[20:]))
    assert {line["level"] for line in summary["subgroups"]} == {"north", "south"}
    assert {"sensitivity_low", "ppv_high", "flag_rate", "stated"} <= set(summary["subgroups"][0])
    assert "negative" not in " ".join(summary["findings"]), "a class that is only the lack of the other goes unnamed"
    warnings = kinds(summary)
    assert warnings["no_added_value"]["about"] == "copy"
    assert "20 rows" not in warnings["input"]["text"], "they are of ten patients"
    assert "miscalibrated" in warnings


def test_three_classes_are_calibrated_one_by_one_and_refuse_a_score():
    shares = softmax(RNG.normal(size=(600, 3)), axis=1)
    names = np.array(["mild", "moderate", "severe"])
    y = names[(np.log(shares) + np.array([1, 0, 0]) + RNG.gumbel(size=(600, 3))).argmax(1)]
    summary = fl.audit_predictions(y, shares, classes=names).summary
    assert summary["calibration"]["classes"]["mild"]["observed_over_expected_low"] > 1
    assert "“mild”" in kinds(summary)["miscalibrated"]["text"] and "net_benefit" not in summary
    with pytest.raises(InputError, match="`against` needs an outcome with two classes"):
        fl.audit_predictions(y, shares, classes=names, against={"points": POINTS[:600]})


@pytest.mark.parametrize(
    ("risk", "output"),
    [
        ([0.35, None, 1], "probabilities"),
        (["35%", "", "100 %"], "probabilities"),
        (["35,0%", "N/A", "100%"], "percent"),
        (pd.Series(["0.35", pd.NA, "1.0000001"]), "probabilities"),
        (np.array([[35], [np.nan], [100]]), "percent"),
    ],
)
def test_risks_are_read_however_they_are_written(risk, output):
    np.testing.assert_array_equal(_as_predictions(risk, output), [[0.35], [np.nan], [1]])


@pytest.mark.parametrize(
    "y",
    [
        [0, 1, None],
        [0.0, 1.0, np.nan],
        pd.Series([False, True, None], dtype="boolean"),
        ["No", "YES", ""],
        ["well", "Ill ", None],
    ],
)
def test_labels_are_read_however_they_are_written(y):
    np.testing.assert_array_equal(_as_labels(y, 3, ("well", "ill")), [0, 1, np.nan])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"risk": 100 * RISK}, "outside 0 to 1. Set `output` to percent"),
        ({"risk": 200 * RISK, "output": "percent"}, "outside 0 to 100%"),
        ({"risk": ["high", *RISK[1:]]}, "Row 0 of `risk` has a value in 'risk' that is not a number"),
        ({"risk": ["5%", *RISK[1:]]}, "where other rows have one"),
        ({"risk": RISK[1:]}, "There are 1199 rows, but the labels"),
        ({"y": Y + 1}, "`y` must be 0 or 1"),
        ({"y": pd.Series(Y)[::-1], "risk": pd.Series(RISK)}, "same index in different orders"),
        ({"against": {"grade": SITES}}, "'grade' in `against` holds text"),
        ({"groups": {"site": SITES[1:]}}, "values of 'site' have shape"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        fl.audit_predictions(**{"y": Y, "risk": RISK} | changes)


def test_a_column_in_place_of_a_head_is_sent_to_the_right_function():
    with pytest.raises(InputError, match="audit_predictions"):
        fl.audit(pd.Series(RISK), (RISK, Y))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs at least one input"),
        ({"model": {"predictions": "risk", "target": 1}}, "is for a model that is run"),
        ({"model": {"predictions": "risk"}, "data": {"kind": "icu"}}, "needs a table of your own"),
    ],
)
def test_a_study_s_settings_are_obeyed_or_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Study(**{"name": "vendor", "data": {"kind": "table"}} | settings)


def test_a_study_needs_no_inputs_and_is_never_put_to_use(kedro, tmp_path):
    written = [f"{100 * risk:.0f}%" if row >= 30 else "NA" for row, risk in enumerate(RISK)]
    table = pd.DataFrame({"patient": range(1200), "label": Y, "Vendor": written, "points": POINTS, "site": SITES})
    table.to_csv(tmp_path / "vendor.csv", index=False)
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies" / "vendor.yml").write_text(
        f"source: {tmp_path / 'vendor.csv'}\ndata: {{kind: table}}\nmodel: {{predictions: vendor}}\n"
        "subgroups: [site]\naudit: {against: points}\n"
    )
    summary = kedro("rcc", study="vendor").summary
    assert summary["model"]["patients"] == 1170
    assert summary["model"]["auroc"] == pytest.approx(roc_auc_score(Y[30:], RISK[30:]))
    assert summary["baselines"]["points"]["auroc"] == pytest.approx(roc_auc_score(Y[30:], -POINTS[30:]))
    assert kinds(summary)["input"]["text"].startswith("30 rows have no prediction")

    for pipeline in ("score", "retrain"):
        with pytest.raises(InputError, match="only a model's predictions"):
            kedro(pipeline, study="vendor", **({"new": tmp_path / "vendor.csv"} if pipeline == "score" else {}))
    with pytest.raises(InputError, match="only a model's predictions"):
        fl.score("vendor", table)
