from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fusionlens as fl
from fusionlens.attribution import assess_importance
from fusionlens.head import Fold, Folds, PredictionColumn
from fusionlens.head.folds import deal
from fusionlens.missing import assess_missing
from fusionlens.performance.discrimination import measure_performance
from fusionlens.stats.estimates import area_under_roc
from tests.heads import normal

Z = normal(600, 3)
Y = 1.5 * Z[:, 0] + 0.8 * Z[:, 1] + np.random.default_rng(5).logistic(size=600) > 1
PATIENTS = np.arange(600) // 2
INPUTS = {"scan": 1, "lab": 1, "age": 1}
HEAD = fl.FusionHead(lambda z: 1.5 * z[:, 0] + 0.8 * z[:, 1], INPUTS, Z, threshold="balanced")


def refits(functions, y=Y):
    """Three folds of 200 rows, each with a head of its own."""
    thirds = [fl.Sample(Z[part], y[part]) for part in np.split(np.arange(600), 3)]
    heads = [fl.FusionHead(function, INPUTS, Z, threshold="balanced") for function in functions]
    members = tuple(Fold.of(head, thirds[k - 1], thirds[k]) for k, head in enumerate(heads))
    return Folds(members, members[0])


def test_dealing_keeps_known_folds_and_evens_out_each_stratum():
    rng = np.random.default_rng(0)
    strata = (rng.random(503) < 0.1).astype(int)
    first = deal(strata[:101], np.full(101, -1), 5, rng)
    grown = deal(strata, np.append(first, np.full(402, -1)), 5, rng)
    assert (grown[:101] == first).all()
    assert all(np.ptp(np.bincount(grown[members])) <= 1 for members in (strata == 0, strata == 1, strata >= 0))


def test_one_set_of_rows_is_judged_whole_and_no_patient_fits_their_own_threshold():
    folds = Folds.across(PredictionColumn(output="logits"), fl.Sample(PATIENTS, Y, PATIENTS))  # the "risk" is the id
    assert sorted(folds.rows.z.ravel()) == PATIENTS.tolist() and folds.rows.patient_count == 300
    for fold in folds.members:
        assert len(fold.validation) + len(fold.test) == 600
        assert not np.intersect1d(fold.validation.z, fold.test.z).size


def test_thresholds_fitted_across_folds_do_not_flatter_a_useless_model():
    rng = np.random.default_rng(0)
    samples = [fl.Sample(rng.random(60), np.arange(60) % 2) for _ in range(60)]
    column = PredictionColumn(threshold="balanced")

    def mean_balanced_accuracy(folds_of):
        return np.mean([measure_performance(folds_of(rows)).metrics["balanced_accuracy"][0] for rows in samples])

    assert mean_balanced_accuracy(lambda rows: Folds.across(column, rows)) == pytest.approx(0.5, abs=0.03)
    assert mean_balanced_accuracy(lambda rows: Folds.single(column, rows, rows)) > 0.55


def test_an_audit_of_one_set_of_rows_measures_every_figure_on_all_of_them():
    groups = pd.DataFrame({"site": np.where(PATIENTS % 3, "north", "south")})
    missing = pd.DataFrame({"lab": np.arange(600) % 4 == 0})
    report = fl.audit(HEAD, fl.Sample(Z, Y, PATIENTS, missing, groups), compare=[], costs={"age": 1, "lab": 2})
    summary, results = report.summary, report.results
    model = summary["model"]
    risk = 1.5 * Z[:, 0] + 0.8 * np.where(missing["lab"], Z[:, 1].mean(), Z[:, 1])
    assert (model["patients"], model["folds"], summary["cohort"]) == (300, 5, {"rows": 600, "patients": 300})
    assert model["auroc"] == pytest.approx(roc_auc_score(Y, risk))
    assert summary["missing"]["without"]["lab"]["auroc"] == pytest.approx(roc_auc_score(Y, Z[:, 0]))
    for metric in ("auroc", "sensitivity", "specificity"):
        elsewhere = results.missing.table.at[0, metric], results.reliability.reported.performance.at[metric, "value"]
        assert elsewhere == pytest.approx((model[metric],) * 2)
    south = PATIENTS % 3 == 0
    assert summary["subgroups"][1]["auroc"] == pytest.approx(roc_auc_score(Y[south], risk[south]))
    assert results.importance.rows == 600 and summary["importance"]["age"] == 0
    assert summary["missing"]["cheapest"]["inputs"] == ["scan", "lab"]
    assert results.reliability.curves.class_shares[1] == pytest.approx(Y.mean())


def test_refits_that_differ_only_in_scale_and_offset_pool_to_their_mean():
    y = Y | ((np.arange(600) < 200) & (Z[:, 0] > 0))  # the first fold has more cases
    folds = refits(
        [lambda z: z[:, 0] + z[:, 1], lambda z: 5 * (z[:, 0] + z[:, 1]) - 9, lambda z: z[:, 0] + z[:, 1] + 4], y
    )
    by_fold = [roc_auc_score(y[rows], Z[rows, :2].sum(1)) for rows in folds.slices]
    performance = measure_performance(folds)
    assert performance.metrics["auroc"][0] == pytest.approx(np.mean(by_fold), abs=0.003)
    assert performance.of_kept_model.metrics["auroc"][0] == pytest.approx(by_fold[0])
    assert performance.metrics["balanced_accuracy"][0] > 0.7

    table = assess_missing(folds, pd.DataFrame({"given": {"scan": 1.0}})).table.set_index("missing")
    assert table["auroc"].iloc[-1] == 0.5
    assert table.loc[[("age",)], ["loss", "loss_low", "loss_high"]].abs().max(axis=None) < 1e-3


@pytest.mark.parametrize("method", [None, "permutation", "average"])
def test_each_refit_is_scored_on_its_own_rows(method):
    folds = refits([lambda z: z[:, 0], lambda z: z[:, 0], lambda z: z[:, 1]])
    assessment = assess_importance(folds, method=method)
    assert assessment.by_refit.idxmax().tolist() == ["scan", "scan", "lab"]
    assert assessment.of_kept_model.table.at["scan", "share"] > 0.95
    assert 0.5 < assessment.default.table.at["scan", "share"] < 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either one set"),
        ({"validation": (Z, Y)}, "either one set"),
        ({"rows": (Z, Y), "validation": (Z, Y), "test": (Z, Y)}, "either one set"),
        ({"rows": (Z, Y), "folds": 1}, "from 2 to 20"),
        ({"validation": (Z, Y), "test": (Z, Y), "folds": 5}, "are a single split"),
        ({"rows": (Z, np.arange(600) == 0)}, "two of each class"),
    ],
)
def test_rows_that_make_no_folds_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fl.audit(HEAD, **arguments)


def test_intervals_widen_as_far_as_refits_disagree():
    def folds_with(chance):
        fifths = np.split(np.arange(600), 5)
        weights = np.array([1.5, 0, 0]) + chance * normal(5, 3, 1)
        members = []
        for k, test in enumerate(fifths):
            head = fl.FusionHead(lambda z, own=weights[k]: z @ own, INPUTS, Z, output="logits")
            validation = fifths[(k + 1) % 5]
            fold = Fold.of(head, fl.Sample(Z[validation], Y[validation]), fl.Sample(Z[test], Y[test]))
            members.append(replace(fold, validation_ids=validation, test_ids=test))
        return Folds(tuple(members), members[0])

    alike, unlike = folds_with(0), folds_with(3)
    assert (alike.widening, unlike.widening) == pytest.approx((1, 1.2), abs=1e-4)
    plain = area_under_roc(unlike.comparable(unlike.logits()), Y, np.arange(600))
    _, low, high = measure_performance(unlike).metrics["auroc"]
    assert high - low == pytest.approx(1.2 * (plain.high - plain.low))
