import numpy as np
import pytest
from scipy.special import expit

import fusionlens as fl
from fusionlens.auditing.threshold_blocks import target_summary
from fusionlens.errors import InputError
from fusionlens.head import Folds, PredictionColumn, Sample
from fusionlens.performance.discrimination import measure_performance
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.operating_point import OperatingPoint, ZoneTargets
from fusionlens.study.loading import amended, load_study
from tests.simulated_wards import draw, target_outcome

RATES = [OperatingPoint("sensitivity", 0.9), OperatingPoint("specificity", 0.8), OperatingPoint("flag_rate", 0.15)]
TRAIN = np.random.default_rng(0).normal(size=(20, 3))


@pytest.mark.parametrize("point", RATES, ids=str)
@pytest.mark.parametrize("digits", [1, 4])  # with many ties, and with few
def test_the_cut_is_the_boldest_that_would_meet_the_target_with_one_more_row_against_it(point, digits):
    for seed in range(10):
        score, y, _ = draw(np.random.default_rng(seed), 100 + 31 * seed)
        score = score.round(digits)
        counted = point.counted(y)
        candidates = np.unique([*score, score.max() + 1])
        against = np.array([point.is_against(score, cut)[counted].sum() for cut in candidates])
        allowed = against[(against + 1) / (counted.sum() + 1) <= point.allowance + 1e-12]
        assert point.is_against(score, point.cut(score, y))[counted].sum() == allowed.max()


@pytest.mark.parametrize("point", RATES, ids=str)
@pytest.mark.parametrize("rows_each", [1, 4])
def test_the_target_is_met_on_average_and_as_often_as_is_stated(point, rows_each):
    rng = np.random.default_rng(0)
    outcomes = [target_outcome(rng, point, 250, rows_each) for _ in range(250)]
    rate, covered, met, chance = (np.mean([outcome[key] for outcome in outcomes]) for key in outcomes[0])
    assert rate == pytest.approx(point.target, abs=0.015)
    assert 0.9 <= covered <= 0.98
    assert met == pytest.approx(chance, abs=0.09)


def test_the_safe_target_meets_the_first_one_95_times_in_100():
    score, y, _ = draw(np.random.default_rng(0), 600)
    rows = Sample(expit(score), y)
    performance = measure_performance(Folds.single(PredictionColumn(operating_point={"sensitivity": 0.9}), rows, rows))
    first = target_summary(performance)["operating_point"]
    assert first["chance_met"] < 0.7 and 0.93 < first["safe_target"] < 0.96
    safe = OperatingPoint("sensitivity", first["safe_target"])
    cases = np.random.default_rng(1).random((2000, y.sum()))  # a uniform score is its own true share missed
    met = np.mean([safe.cut(sample, np.ones(len(sample))) <= 0.1 for sample in cases])
    assert 0.94 <= met < 0.99


def test_a_row_whose_probability_is_exactly_the_risk_is_flagged():
    for risk in np.arange(1, 1000) / 1000:
        head = PredictionColumn(operating_point={"risk": risk})
        logits = head.logits(np.array([[risk - 1e-9], [risk]]))
        assert predictions_at(logits, head.cut_for(logits, np.arange(2))).tolist() == [0, 1]


@pytest.mark.parametrize(
    "setting",
    [0.9, "youden", {}, {"recall": 0.9}, {"sensitivity": 90}, {"risk": True}, {"sensitivity": 0.9, "specificity": 0.9}],
)
def test_a_wrong_operating_point_is_refused(setting):
    with pytest.raises(InputError, match="operating_point"):
        OperatingPoint.of(setting)
    with pytest.raises(InputError, match="operating_point"):
        load_study("synthetic", {"audit": {"operating_point": setting}})


@pytest.mark.parametrize("setting", [0.95, {"miss": 0.05}, {"sensitivity": 0.05}, {"specificity": 1}])
def test_wrong_zones_are_refused(setting):
    with pytest.raises(InputError, match="zones"):
        ZoneTargets.of(setting)


def test_settings_that_conflict_are_refused_and_those_that_agree_are_not():
    def head(outputs=1, **options):
        return fl.FusionHead(lambda z: z[:, :outputs], {"labs": 3}, TRAIN, **options)

    target = {"sensitivity": 0.9}
    assert head().threshold == 0.5
    assert head().with_operating_point(target).operating_point == OperatingPoint.of(target)
    assert head(threshold=0.2, operating_point={"risk": 0.2}).threshold == 0.2
    for threshold in (0.5, "balanced"):
        with pytest.raises(InputError, match="Set only one"):
            head(threshold=threshold, operating_point=target)
    with pytest.raises(InputError, match="Set only one"):
        head(operating_point=target).with_operating_point({"sensitivity": 0.8})
    with pytest.raises(InputError, match="needs two classes"):
        head(outputs=3, operating_point=target)


def test_a_study_has_one_operating_point(tmp_path):
    (tmp_path / "mine.yml").write_text("data: {kind: table}\ninputs: {age: {kind: number}}\nmodel: {file: m.json}")

    def study(threshold=None, point=None):
        overrides = {"model": {"threshold": threshold}, "audit": {"operating_point": point}}
        return load_study("mine", overrides, folders=[tmp_path])

    assert study().operating_point == OperatingPoint()
    assert study(0.3).operating_point == study(0.3, {"risk": "0.3"}).operating_point == OperatingPoint("risk", 0.3)
    changed = amended(study(point={"sensitivity": 0.9}), {"audit": {"operating_point": {"flag_rate": 0.1}}})
    assert changed.operating_point == OperatingPoint("flag_rate", 0.1)
    for threshold in (0.3, "balanced"):
        with pytest.raises(InputError, match="conflict"):
            study(threshold, {"sensitivity": 0.9})
