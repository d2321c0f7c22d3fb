import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fusionlens as fl
from benchmarks.subgroup_cohorts import grouped_rows
from fusionlens.auditing.questions.subgroups import subgroup_chapters
from fusionlens.fairness import FOUND, RULED_OUT, TOO_FEW, Outcomes, judge_subgroups
from fusionlens.fairness.estimates import Cells, rates
from fusionlens.fairness.levels import crossed_levels, group_levels
from fusionlens.fairness.subgroups import judge_outcomes
from fusionlens.head import PredictionColumn
from fusionlens.report import Report
from fusionlens.stats.estimates import rate

CLASSES = ("well", "ill")


def judged(seed, *arguments, **options):
    rows = grouped_rows(np.random.default_rng(seed), *arguments, **options)
    return judge_outcomes(rows.outcomes, rows.groups)


def finding_of(answer, classes=CLASSES):
    (chapter,) = subgroup_chapters(answer, classes)
    return chapter.findings[0]


def test_every_measure_equals_fairlearn_s():
    fairlearn = pytest.importorskip("fairlearn.metrics")
    rows = grouped_rows(np.random.default_rng(0), [200, 300, 150], np.array([0.1, 0.3, 0.5]), rows_each=2)
    y, predictions, risks = rows.outcomes.y, rows.outcomes.predictions, rows.outcomes.risks
    groups = rows.groups.assign(sex=np.where(rows.outcomes.patients % 3, "F", "M"))
    oracles = {
        "sensitivity": fairlearn.true_positive_rate,
        "specificity": fairlearn.true_negative_rate,
        "false_alarms": fairlearn.false_positive_rate,
        "flag_rate": fairlearn.selection_rate,
        "ppv": metrics.precision_score,
        "npv": lambda y, predicted: metrics.precision_score(y, predicted, pos_label=0),
        "accuracy": metrics.accuracy_score,
        "balanced_accuracy": metrics.balanced_accuracy_score,
        "f2": lambda y, predicted: metrics.fbeta_score(y, predicted, beta=2),
        "likelihood_ratio": lambda y, predicted: metrics.class_likelihood_ratios(y, predicted)[0],
        "auroc": lambda y, _, risks: metrics.roc_auc_score(y, risks),
        "observed_over_expected": lambda y, _, risks: y.sum() / risks.sum(),
    }
    with_risks = {name: {"risks": risks} for name in ("auroc", "observed_over_expected")}
    table = judge_subgroups(y, risks, predictions, rows.outcomes.patients, groups).table
    for columns in (["site"], ["site", "sex"], ["sex"]):
        frame = fairlearn.MetricFrame(
            metrics=oracles, y_true=y, y_pred=predictions, sensitive_features=groups[columns], sample_params=with_risks
        )
        ours = table[table["column"] == " \N{MULTIPLICATION SIGN} ".join(columns)]
        np.testing.assert_allclose(ours[list(oracles)], frame.by_group, atol=1e-10)
    for name in ("sensitivity", "ppv", "auroc"):
        assert ours[f"{name}_difference"].max() == pytest.approx(frame.difference()[name])
        assert ours[f"{name}_ratio"].iloc[1] == pytest.approx(frame.by_group[name]["M"] / frame.by_group[name]["F"])


def test_intervals_are_those_of_each_group_alone_where_patients_move_between_groups():
    rows = grouped_rows(np.random.default_rng(1), [150, 150], rows_each=4, moves=0.5)
    site, patients, flagged = rows.groups["site"].to_numpy(), rows.outcomes.patients, rows.outcomes.predictions
    estimates = rates(Cells.of(site, patients, 2), flagged, np.ones(len(site)))
    here, there = (rate(flagged, patients, site == code) for code in (0, 1))
    assert [part[0] for part in estimates.own.columns("").values()] == pytest.approx(here.triple)
    assert [part[0] for part in estimates.others.columns("").values()] == pytest.approx(there.triple)
    difference = estimates.difference()
    paired = 2 * 1.96 * np.linalg.norm(here.influence - there.influence)
    assert difference.high[0] - difference.low[0] == pytest.approx(paired, rel=0.03)


def test_opposite_failures_at_two_sites_with_equal_aurocs_are_a_warning():
    y = np.arange(400) % 4 == 0
    site = np.repeat(["north", "south"], 200)
    risks = np.where(site == "north", 0.1, 0.6) + 0.2 * y
    report = fl.audit(PredictionColumn(), fl.Sample(risks, y, groups=pd.DataFrame({"site": site})))
    (warning,) = [warning for warning in report.summary["warnings"] if warning["kind"] == "subgroup"]
    assert warning["about"] == "site"
    assert "Sensitivity is 0% (0 to 7%) where site is north, against 100% elsewhere." in warning["text"]
    assert "False alarms are 100% (98 to 100%) where site is south, against 0% elsewhere." in warning["text"]
    assert [(group["auroc"], group["specificity"]) for group in report.summary["subgroups"]] == [(1, 1), (1, 0)]
    assert all(0 <= group["stated"] <= 1 for group in report.summary["subgroups"])


def test_a_planted_gap_is_found_and_a_fair_model_is_left_alone():
    planted = [judged(seed, [500] * 4, sensitivity=np.array([0.55, 0.8, 0.8, 0.8])).found for seed in range(10)]
    assert sum(len(found) and found.iloc[0]["level"] == "0" for found in planted) >= 9
    unequal = np.linspace(0.05, 0.4, 10)
    fair = [judged(seed, [200] * 10, unequal, rows_each=3).verdict for seed in range(20)]
    assert fair.count(FOUND) <= 2


def test_prevalence_alone_is_reported_and_no_warning():
    answer = judged(0, [8000, 8000], np.array([0.1, 0.4]))
    assert answer.verdict == RULED_OUT
    assert answer.table["ppv_difference_high"][0] < -0.3
    finding = finding_of(answer)
    assert not finding.warning and "Its prevalence explains that" in finding.text


def test_true_risks_with_unequal_error_rates_are_a_warning_that_names_the_conflict():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 90, 3000)
    risks = rng.beta(age / 30, 5)
    answer = judge_subgroups(rng.random(3000) < risks, risks, risks > 0.25, None, pd.DataFrame({"age": age}))
    assert set(answer.found["measure"]) == {"sensitivity", "false_alarms"}
    assert "Prevalence differs by age too" in Report("", subgroup_chapters(answer, CLASSES)).html()


def test_risks_that_are_too_low_in_one_group_are_a_warning_even_at_equal_error_rates():
    rows = grouped_rows(np.random.default_rng(0), [2000, 2000])
    outcomes = rows.outcomes
    risks = outcomes.risks / np.where(rows.groups["site"] == 1, 2, 1)
    found = judge_subgroups(outcomes.y, risks, outcomes.predictions, None, rows.groups).found
    assert found[["level", "measure"]].to_numpy().tolist() == [["1", "observed_over_expected"]]


def test_a_gap_that_only_a_crossed_group_has_is_named():
    groups = pd.DataFrame({"sex": np.repeat(["F", "M"], 1200), "ward": np.repeat(["A", "B", "A", "B"], 600)})
    y = np.arange(2400) % 3 == 0
    hit = np.arange(2400) % 10 < np.where((groups["sex"] == "F") == (groups["ward"] == "A"), 9, 5)
    answer = judge_subgroups(y, 0.3 + 0.1 * (y & hit), y & hit, None, groups)
    assert answer.found["crossed"].all()
    assert set(answer.found["where"]) == {"sex is F and ward is B", "sex is M and ward is A"}


@pytest.mark.parametrize(
    ("sizes", "prevalence", "words"),
    [
        ([3000, 8], 0.2, "No groups could be compared: site has no two groups of 11 patients"),
        ([3000, 40], np.array([0.2, 0]), "Sensitivity cannot be compared where site is 1: in that group, about 470"),
        ([3000, 60], 0.2, "A gap is neither proven nor ruled out"),
    ],
)
def test_no_all_clear_where_a_group_is_too_small(sizes, prevalence, words):
    answer = judged(0, sizes, prevalence)
    finding = finding_of(answer)
    assert (answer.verdict, finding.unsettled, finding.warning) == (TOO_FEW, True, None)
    assert words in finding.text
    assert json.loads(json.dumps(Report("", subgroup_chapters(answer, CLASSES)).summary))["fairness"]["verdict"]


def test_the_patients_that_are_asked_for_would_settle_it():
    y = np.arange(200) % 4 == 0
    flagged = y ^ (np.arange(200) % 5 == 0)
    site = pd.DataFrame({"site": np.repeat(["north", "south"], 100)})
    needed = judge_subgroups(y, 0.15 + 0.3 * flagged, flagged, None, site).gaps["patients_needed"].max()
    for factor, verdict in ((0.6, TOO_FEW), (1.3, RULED_OUT)):
        rows = np.tile(np.arange(200), round(factor * needed / 100))
        assert (
            judge_subgroups(y[rows], 0.15 + 0.3 * flagged[rows], flagged[rows], None, site.iloc[rows]).verdict
            == verdict
        )


def test_no_crossed_group_is_small_or_can_be_had_by_subtraction():
    rng = np.random.default_rng(0)
    crossed = 0
    for _ in range(30):
        patients = np.repeat(np.arange(300), 2)
        columns = [pd.Series(rng.choice(5, 300, p=rng.dirichlet(np.ones(5)))[patients], name=name) for name in "ab"]
        levels = crossed_levels(*(group_levels(column, patients) for column in columns), patients)
        if levels is not None:
            crossed += 1
            sizes = pd.Series(patients).groupby(levels.codes).nunique()
            assert sizes.min() >= 11 and sizes.sum() == 300  # nothing is left over
    assert crossed > 20


def test_a_failing_site_among_thirty_numbered_ones_is_named():
    answer = judged(0, [400] * 29 + [200, 3], sensitivity=np.array([0.8] * 29 + [0.2, 0.8]))
    assert answer.table["level"].tolist() == [*map(str, range(29)), "(other)"]  # the 3 are hidden among the 200
    assert answer.found["where"].iloc[0] == "site is one of the rarer values"
    assert judged(0, [400] * 29 + [200], sensitivity=np.array([0.8] * 29 + [0.2])).found["level"].iloc[0] == "29"


def test_with_three_classes_each_class_is_judged():
    y = np.arange(900) % 3
    site = np.repeat(["north", "south"], 450)
    predictions = np.where((site == "south") & (y == 2), 1, y)
    outcomes = Outcomes.of(y, 0.1 + 0.7 * np.eye(3)[predictions], predictions)
    answer = judge_outcomes(outcomes, pd.DataFrame({"site": site}))
    classes = ("none", "mild", "severe")
    assert finding_of(answer, classes).text.startswith("Sensitivity for “severe” is 0% (0 to 2%) where site is south")
    assert "calibration are left out" in Report("", subgroup_chapters(answer, classes)).html()


def test_patients_whose_many_rows_agree_seldom_make_a_false_gap():
    rng = np.random.default_rng(0)
    found = 0
    for _ in range(40):
        patients = np.repeat(np.arange(500), rng.geometric(0.3, 500))
        risks = rng.beta(1, 4, 500)[patients]
        y = rng.random(500)[patients] < risks
        risks = risks * rng.uniform(0.8, 1, len(risks))
        found += (
            judge_subgroups(y, risks, risks >= 0.2, patients, pd.DataFrame({"site": patients % 10})).verdict == FOUND
        )
    assert found <= 4


def test_spellings_of_a_group_are_joined_and_blank_text_is_a_gap():
    values = pd.Series(["White", "White", "white ", "Black", " ", None] * 20, name="ethnicity")
    levels = group_levels(values, np.arange(120))
    assert levels.names == ("Black", "White", "(not recorded)")
    assert np.bincount(levels.codes).tolist() == [20, 60, 40]


def test_patients_are_not_asked_of_the_large_group_when_the_others_are_too_few():
    y = np.arange(2020) % 4 == 0
    site = np.where(np.arange(2020) < 2000, "main", "outpost")
    flagged = y & ((site == "outpost") | (np.arange(2020) % 5 > 0))
    answer = judge_subgroups(y, 0.1 + 0.8 * flagged, flagged, None, pd.DataFrame({"site": site}))
    assert "where site is main" in finding_of(answer).text and "In all, about" in finding_of(answer).text


@pytest.mark.parametrize(("name", "groups"), [("hospitalid", 20), ("UnitID", 20), ("drg_code", 20), ("lipid", 3)])
def test_whole_numbers_that_are_named_as_codes_are_not_cut_into_thirds(name, groups):
    assert len(group_levels(pd.Series(np.arange(400) % 20, name=name), np.arange(400))) == groups
