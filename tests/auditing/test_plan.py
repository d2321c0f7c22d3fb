"""Which studies get folds, and that folds last."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fusionlens.auditing import plan as planning
from fusionlens.auditing.plan import plan_folds
from fusionlens.cohort.splits import assign_splits
from fusionlens.study.loading import amended
from tests.cohorts import STUDY, toy

OWN = {"model": {"factory": "some:Net", "weights": "net.pt", "preprocessing": {"sex": {"levels": ["F", "M"]}}}}


@pytest.fixture
def plan(tmp_path):
    def make(cohort, dictated=False, **changes):
        return plan_folds(amended(STUDY, changes), cohort, tmp_path / "folds.parquet", dictated=dictated)

    return make


def with_table(cohort, **columns):
    return replace(cohort, table=cohort.table.assign(**columns))


@pytest.mark.parametrize(("folds", "refits"), [("auto", 4), (2, 2), (10, 10)])
def test_every_patient_is_tested_once_by_a_model_that_had_no_other_use_for_them(plan, folds, refits):
    cohort = toy(400)[0]
    planned = plan(cohort, audit={"folds": folds})
    tables = [one.table for one in planned.refit_cohorts(cohort)]
    assert len(tables) == refits
    if planned.judges_stored_model:
        tables.append(cohort.table)
    assert len(tables) == planned.count
    assert (sum(table["split"] == "test" for table in tables) == 1).all()
    for table in tables:
        assert (table.groupby("patient")["split"].nunique() == 1).all()
        sizes = table["split"].value_counts()
        assert sizes["train"] / sizes["validation"] == pytest.approx(3, rel=0.1)


def test_no_patient_changes_fold_as_the_cohort_changes(plan, tmp_path):
    whole = toy(600)[0]
    early = whole.take(np.arange(200))
    early_splits = assign_splits(early.table, STUDY.split, 0)
    early = with_table(early, split=early.table["patient"].map(early_splits))
    whole = with_table(
        whole, split=whole.table["patient"].map(assign_splits(whole.table, STUDY.split, 0, early_splits))
    )
    first = plan(early).fold_of_row
    plan(early, audit={"folds": 3})
    plan(whole.take(np.arange(100, 600)))  # half of the early patients are away for a while

    grown = plan(whole, seed=7)
    assert (grown.fold_of_row[:200] == first).all() and grown.judges_stored_model
    assert np.ptp(np.bincount(grown.fold_of_row)) <= 12
    reordered = plan(whole.take(np.arange(600)[::-1]))
    assert (reordered.fold_of_row[::-1] == grown.fold_of_row).all()

    (tmp_path / "folds.parquet").write_text("damaged")
    with pytest.raises(ValueError, match="parquet is damaged"):
        plan(whole)


def test_auto_keeps_to_one_split_where_folds_are_needless_dear_or_unwanted_and_says_why(plan, monkeypatch):
    cohort = toy(300)[0]
    single_splits = {
        "at least 200 patients": plan(toy(3000)[0]),
        "dictates the split": plan(cohort, dictated=True),
        "`audit.folds` is 0": plan(cohort, audit={"folds": 0}),
    }
    monkeypatch.setattr(planning, "MOST_CHEAP_PIXELS", 1000)
    single_splits["would be slow"] = plan(cohort)
    for reason, planned in single_splits.items():
        assert planned.count == 0 and reason in planned.account
    assert plan(cohort, dictated=True, audit={"folds": 5}).count == 5


def test_a_class_that_cannot_fill_the_folds_gets_one_split_or_a_refusal(plan):
    cohort = toy(300)[0]
    cases = cohort.table.groupby("split")["patient"].first()
    cohort = with_table(cohort, label=cohort.table["patient"].isin(cases).astype(int))
    assert "cannot fill 5 folds" in plan(cohort).account
    with pytest.raises(ValueError, match="cannot fill so many folds"):
        plan(cohort, audit={"folds": 5})


def test_an_own_model_is_judged_on_all_its_unseen_patients_and_never_refitted(plan):
    cohort = toy(300)[0]
    planned = plan(cohort, dictated=True, **OWN)
    assert planned.count == 5 and not planned.splits
    pd.testing.assert_series_equal(cohort.table["split"] == "train", pd.Series(planned.fold_of_row < 0, name="split"))


@pytest.mark.parametrize("folds", [1, -2, 21, 2.5, True, "many"])
def test_a_number_of_folds_that_makes_no_sense_is_refused(folds):
    with pytest.raises(ValueError, match="must be auto, a number from 2 to 20, or 0"):
        amended(STUDY, {"audit": {"folds": folds}})
