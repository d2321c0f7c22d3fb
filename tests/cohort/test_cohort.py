from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusionlens.cohort import SourceRows, assemble
from fusionlens.cohort.leaks import giveaways
from fusionlens.cohort.splits import assign_splits, lasting_splits
from fusionlens.errors import InputError
from fusionlens.study.schema import SplitSettings
from tests.cohorts import toy


@given(st.lists(st.integers(0, 1), min_size=2, max_size=200), st.integers(1, 30))
def test_splits_are_stratified_and_never_change_as_patients_arrive(labels, step):
    table = pd.DataFrame({"patient": [f"p{n}" for n in range(len(labels))], "label": labels})
    known = None
    for end in [*range(1, len(table), max(step, len(table) // 8)), len(table)]:
        grown = assign_splits(table[:end], SplitSettings(), 0, known)
        assert known is None or grown[known.index].equals(known)
        known = grown
    for _, members in table.groupby("label"):
        counts = known[members["patient"]].value_counts()
        assert abs(counts.get("test", 0) - 0.2 * len(members)) <= 1.5


@pytest.mark.parametrize(("before", "after"), [("p{}", "P{}"), ("{:05}", "{}")])
def test_a_patient_keeps_their_split_when_an_export_respells_the_id(before, after):
    table = pd.DataFrame({"patient": map(before.format, range(50)), "label": 0})
    known, respelt = assign_splits(table, SplitSettings(), 0), list(map(after.format, range(50)))
    again = assign_splits(table.assign(patient=respelt), SplitSettings(), 1, known)
    assert again[respelt].tolist() == known[table["patient"]].tolist()


def test_a_patient_in_two_splits_is_refused_without_being_named():
    table = pd.DataFrame({"id": list("abc"), "patient": ["SECRET", "SECRET", "q"], "split": ["train", "test", "test"]})
    with pytest.raises(InputError, match="1 patients are in more than one split") as refusal:
        assign_splits(table, SplitSettings(), 0)
    assert "SECRET" not in str(refusal.value)
    assert set(refusal.value.rows["patient"]) == {"SECRET"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "same"}, "share their id"),
        ({"patient": None}, "have no patient"),
        ({"label": 2}, "none of the classes"),
        ({"age": np.inf}, "'age' holds infinite"),
        ({"sex": lambda table: table["id"]}, "'sex' has 300 categories"),
    ],
)
def test_rows_that_break_the_contract_are_refused(change, message):
    cohort, _ = toy(inputs={"scan": None})
    with pytest.raises(InputError, match=message):
        assemble(SourceRows(cohort.table.assign(**change), cohort.inputs, cohort.classes))


@pytest.mark.parametrize(
    ("change", "flagged"),
    [
        ({}, []),
        ({"age": lambda table: table["age"] - 60 * table["label"]}, ["age"]),
        ({"age": lambda table: table["age"].where(table["label"] == 1)}, ["age"]),
        ({"sex": lambda table: table["sex"].mask((table["label"] == 1) & (table.index % 3 == 0), "known")}, ["sex"]),
        ({"sex": lambda table: (table.index % 190).astype(str)}, []),
    ],
)
def test_an_input_that_gives_the_label_away_is_flagged(change, flagged):
    cohort, _ = toy(600)
    assert list(giveaways(replace(cohort, table=cohort.table.assign(**change)))) == flagged


def test_spellings_that_were_stored_in_two_splits_keep_the_one_that_a_model_has_seen(tmp_path):
    stored = pd.Series({"000123": "train", "123": "test", "7": "test"}, name="split").rename_axis("patient")
    stored.to_frame().to_parquet(file := tmp_path / "splits.parquet")
    for _ in range(2):
        splits = lasting_splits(pd.DataFrame({"patient": ["123", "007"], "label": 0}), SplitSettings(), file)
        assert splits[["123", "007"]].tolist() == ["train", "test"]
        assert pd.read_parquet(file)["split"][stored.index].tolist() == stored.tolist()
