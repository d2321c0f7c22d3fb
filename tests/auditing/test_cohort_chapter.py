from dataclasses import replace

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from fusionlens.auditing.characteristics import WITHHELD, characteristics
from fusionlens.auditing.cohort_chapter import cohort_chapter
from fusionlens.cohort import FlowStep
from tests.cohorts import toy

COHORT = toy(600, inputs={"scan": None})[0]
COHORT.table["patient"] = COHORT.table["id"]


def described(**columns):
    return characteristics(replace(COHORT, table=COHORT.table.assign(**columns))).set_index("")


def test_large_groups_are_counted_exactly_by_split():
    cohort, _ = toy(1200, gaps=0.15)
    table, test = characteristics(cohort).set_index(""), cohort.table.query("split == 'test'")
    assert table.loc["sex: F", "Test"].startswith(f"{(test['sex'] == 'F').sum()} ")
    assert table.loc["sex: absent", "Test"].startswith(f"{test['sex'].isna().sum()} ")
    assert table.loc["scan: absent", "Test"].startswith(f"{(test['scan'] < 0).sum()} ")
    assert table.loc["age", "Test"].startswith(f"{test['age'].median():.1f} ")
    assert WITHHELD not in table.to_string()


@given(st.lists(st.integers(1, 90), min_size=1, max_size=6), st.integers(0, 9))
def test_no_cell_and_no_remainder_is_a_small_group(sizes, seed):
    values = np.repeat([f"level{number}" for number in range(len(sizes))], sizes)
    values = np.random.default_rng(seed).permutation(np.append(values, ["usual"] * (600 - len(values))))
    table = described(sex=pd.Series(values).replace("level0", np.nan))
    lines = table[table.index.str.startswith("sex")]
    counts = lines.map(lambda cell: np.nan if cell == WITHHELD else int(cell.split()[0].replace(",", "")))
    remainders = table.loc["Rows"].astype(int) - counts.sum()
    assert not counts.isin(range(1, 11)).any(axis=None)
    assert not remainders.isin(range(1, 11)).any()
    assert counts["All"].sum() == 600
    assert not [size for number, size in enumerate(sizes) if size < 11 and f"level{number}" in table.to_string()]


def test_a_group_is_as_large_as_its_patients_not_its_rows():
    first_rows = COHORT.table.index < 40
    table = described(sex=COHORT.table["sex"].mask(first_rows, "HIV"), patient=COHORT.table["id"].mask(first_rows, "a"))
    assert "HIV" not in table.to_string()


def test_few_gaps_and_few_measurements_are_not_counted():
    rare_gaps = described(age=COHORT.table["age"].mask(COHORT.table.index < 3))
    assert rare_gaps.loc["age: absent"].tolist() == [WITHHELD] * 3 + ["fewer than 11 patients"]
    rare_values = described(age=COHORT.table["age"].where(COHORT.table.index < 9))
    assert rare_values.loc["age"].tolist() == ["too few"] * 4
    assert rare_values.loc["age: absent", "All"] == "all but fewer than 11 patients"


def test_the_flow_and_the_classes_give_no_small_group_away():
    flow = (FlowStep("Read", 0, 663), FlowStep("A", 40, 623, 40), FlowStep("B", 12, 611, 2), FlowStep("C", 11, 600))
    cohort = replace(COHORT, flow=flow, table=COHORT.table.assign(label=(COHORT.table.index < 4).astype(int)))
    chapter = cohort_chapter(cohort, lead=True)
    summary = chapter.summary["cohort"]
    assert [(line["removed"], line["left"]) for line in summary["flow"]] == [
        (0, None),
        (40, None),
        (None, 611),
        (11, 600),
    ]
    assert chapter.blocks[0].frame["Rows left"].tolist() == ["over 651", "over 611", "611", "600"]
    assert summary["classes"] == {"a": None, "b": None}
    assert "596" not in chapter.findings[0].text + chapter.blocks[1].frame.to_string()


def test_a_likely_code_and_an_input_that_nobody_has_are_warnings():
    def warnings(**columns):
        findings = cohort_chapter(replace(COHORT, table=COHORT.table.assign(**columns))).findings
        return [finding.text for finding in findings if finding.warning]

    assert warnings() == []
    assert warnings(age=COHORT.table["age"].mask(COHORT.table.index < 30, -99))[0].startswith("age has -99,")
    assert "777" not in warnings(age=COHORT.table["age"].mask(COHORT.table.index < 3, 777))[0]
    assert warnings(age=np.nan)[0].startswith("No training patient has age")
