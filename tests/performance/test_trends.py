from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score

import fusionlens as fl
from benchmarks.bench_periods import falling, is_dated, simulated_year
from fusionlens.auditing.questions.periods import periods_chapter
from fusionlens.performance.change_points import Series, _chance_of_largest, covariance_by_patient, find_change
from fusionlens.performance.periods import choose_periods
from fusionlens.performance.trends import DatedRows, Trends, measure_trends
from fusionlens.report import Report
from fusionlens.storage import records


def year(count=6000, days=366, prevalence=0.3, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(np.log(prevalence / (1 - prevalence)), 1.4, count)
    y = (rng.random(count) < expit(logits)).astype(int)
    dates = np.datetime64("2024-01-01") + rng.integers(days, size=count)
    return DatedRows(dates, y, np.arange(count), logits[:, None], rng.random(count) < 0.2, expit(logits), logits > 0)


def months(rows):
    return pd.DatetimeIndex(rows.dates).month.to_numpy()


def finding(trends):
    (only,) = periods_chapter(trends).findings
    return only


def test_each_month_is_measured_as_an_oracle_measures_it(tmp_path):
    rows = year()
    trends = measure_trends(rows)
    assert trends.table["period"][[0, 11]].tolist() == ["Jan 2024", "Dec 2024"]
    for month, line in enumerate(trends.table.itertuples(), 1):
        at = months(rows) == month
        y = rows.y[at]
        expected = roc_auc_score(y, rows.risks[at]), y.sum() / rows.risks[at].sum(), rows.flagged[at].mean(), at.sum()
        assert (line.auroc, line.observed_over_expected, line.flag_rate, line.patients) == pytest.approx(
            expected, abs=1e-4
        )
    assert (trends.verdict, finding(trends).warning, finding(trends).unsettled) == ("ruled out", None, False)
    records.save(trends, tmp_path)
    assert periods_chapter(records.load(Trends, tmp_path)).findings == [finding(trends)]


def test_a_fall_is_dated_and_a_stable_year_is_left_alone():
    rng = np.random.default_rng(0)
    dated = [is_dated(simulated_year(rng, 0.15, falling(month)), month) for month in [3, 5, 7, 9, 11] * 3]
    alarms = [bool(simulated_year(rng, 0.15, falling(13), 200, visits).changes) for visits in [1, 3] * 15]
    assert np.mean(dated) >= 0.8
    assert np.mean(alarms) <= 0.1


def test_a_fall_before_the_first_period_shows_against_the_audit():
    trends = simulated_year(np.random.default_rng(0), 0.2, falling(1))
    assert trends.changes[0].from_the_start
    assert finding(trends).text.startswith("AUROC was already down in Jan 2024")
    assert Report("", [periods_chapter(trends)]).summary["periods"]["changes"][0]["began"] == "2024-01-01"


def test_a_fall_that_passed_is_said_to_have_passed():
    aurocs = np.where(np.isin(np.arange(1, 13), [4, 5]), 0.6, 0.8)
    text = finding(simulated_year(np.random.default_rng(0), 0.3, aurocs)).text
    assert text.endswith("starting in Apr 2024. It was back in Jun 2024.")


@pytest.mark.parametrize("measure", ["observed_over_expected", "flag_rate", "share"])
def test_a_change_in_another_measure_is_named_and_dated(measure):
    rows = year()
    late = months(rows) >= 8
    gaps = rows.incomplete | (late & (rows.patients % 3 == 0) & (measure == "share"))
    rows = {
        "observed_over_expected": replace(rows, risks=np.where(late, rows.risks * 0.6, rows.risks)),
        "flag_rate": replace(rows, flagged=rows.scores[:, 0] > -1.0 * late),
    }.get(measure, rows)
    trends = measure_trends(rows, [("lab", "rows that lack it", gaps)])
    assert [(change.measure, change.point.start, change.rose) for change in trends.changes] == [(measure, 7, True)]
    assert (finding(trends).warning, finding(trends).about) == ("drift", "lab" if measure == "share" else None)
    assert "Aug 2024" in Report("", [periods_chapter(trends)]).html()


@pytest.mark.parametrize(
    ("count", "days", "unit"),
    [(3000, 60, "week"), (3000, 366, "month"), (300, 366, "quarter"), (3000, 7000, "year"), (20_000, 60_000, "year")],
)
def test_the_unit_follows_the_data_and_no_period_is_small(count, days, unit):
    rows = year(count, days)
    assert rows.periods.unit == unit
    assert len(rows.periods) <= 48
    assert pd.crosstab(rows.periods.of_row, rows.y).min(axis=None) >= 11


def test_dates_of_the_month_alone_are_not_shown_as_weeks():
    rows = year(days=90)
    assert (
        choose_periods(rows.dates.astype("datetime64[M]").astype("datetime64[D]"), rows.y, rows.patients).unit
        == "month"
    )


def test_no_small_group_shows_by_its_date_or_by_subtraction():
    rows = year()
    rows.dates[:3], rows.dates[3:5] = np.datetime64("NaT"), np.datetime64("2004-06-01")
    rows.incomplete[months(rows) == 3] = np.arange(np.sum(months(rows) == 3)) < 4
    trends = measure_trends(rows)
    page = Report("", [periods_chapter(trends)])
    assert (
        "2004" not in str(page.summary["periods"]["table"][0]["period"]) + page.summary["periods"]["table"][0]["start"]
    )
    assert "Fewer than 11 patients have no date" in page.html()
    assert trends.table["patients"].isna().sum() == 1
    assert np.isnan(trends.table["incomplete"][2])
    assert trends.table["incomplete"].isna().sum() == 2


@pytest.mark.parametrize(
    ("count", "days", "says"), [(40, 366, "more patients"), (400, 366, "not ruled out"), (900, 1, "")]
)
def test_too_little_is_unsettled_and_no_warning(count, days, says):
    trends = measure_trends(year(count, days))
    assert (trends.verdict, finding(trends).unsettled, finding(trends).warning) == ("too few to tell", True, None)
    assert says in finding(trends).text


def test_the_bound_on_the_search_is_close_above_the_exact_chance():
    steps = np.arange(1, 6)
    correlation = np.sqrt(np.minimum.outer(steps, steps) * (6 - np.maximum.outer(steps, steps)))
    correlation /= np.sqrt(np.maximum.outer(steps, steps) * (6 - np.minimum.outer(steps, steps)))
    exact = 1 - multivariate_normal(cov=correlation, seed=0).cdf(np.full(5, 2.4))
    assert exact < _chance_of_largest(2.4, np.diag(correlation, 1)) < 1.06 * exact


def test_a_sure_change_that_is_too_small_to_matter_is_not_reported():
    series = Series(np.repeat([0.8, 0.79], 6), np.eye(12) * 1e-8, np.ones(12))
    assert find_change(series, 0.05, margin=0.03) is None
    assert find_change(series, 0.05, margin=0.005).start == 6


def test_the_covariance_follows_the_patients():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(3000), 4)
    periods = np.minimum(patients % 3 + rng.integers(2, size=12_000), 2)
    factors = 1 / np.bincount(periods)[periods]
    draws = (rng.normal(size=(600, 3000))[:, patients] + rng.normal(size=(600, 12_000))) / np.sqrt(2)
    simulated = np.cov([np.bincount(periods, factors * draw) for draw in draws], rowvar=False)
    covariance = covariance_by_patient(draws[0], factors, periods, patients, 3)
    assert covariance == pytest.approx(simulated, abs=0.15 * simulated.max())


def test_predictions_alone_are_judged_by_period():
    rows = year()
    risks = np.where(months(rows) >= 10, np.random.default_rng(1).permutation(rows.risks), rows.risks)
    summary = fl.audit_predictions(rows.y, risks, dates=pd.DatetimeIndex(rows.dates).strftime("%m/%d/%Y")).summary
    assert summary["periods"]["changes"][0]["began"] == "2024-10-01"
    assert any(one["kind"] == "drift" and "starting in Oct 2024" in one["text"] for one in summary["warnings"])


def test_a_rare_class_does_not_keep_the_others_from_being_followed():
    rows = year()
    y = np.where(rows.patients < 15, 3, rows.patients % 3)
    scores = np.random.default_rng(0).normal(np.eye(4)[y] * np.where(months(rows) < 5, 1.5, 0.7)[:, None])
    trends = measure_trends(DatedRows(rows.dates, y, rows.patients, scores))
    assert (trends.unit, trends.unranked, trends.changes[0].point.start) == ("month", (3,), 4)
    assert "AUROC leaves out the rarest class" in Report("", [periods_chapter(trends)]).html()
