from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fusionlens.models import FrozenFeatures
from fusionlens.models.training import untrained
from fusionlens.report import Report
from fusionlens.scoring.drift import measure_drift
from fusionlens.scoring.drift_chapter import drift_chapter
from tests.cohorts import toy
from tests.inputs.studies import cohort_of, study_of, with_cases


@pytest.fixture(scope="module")
def drift():
    cohort, study = toy(400, inputs={"scan": None})
    model = untrained(cohort, study, FrozenFeatures())
    model = model.trained(model.build(), pd.DataFrame())

    def between(old, new):
        before, after = (model.encode(replace(cohort, table=change(cohort.table))) for change in (old, new))
        table = measure_drift(model, before, after)
        return table, Report("", [drift_chapter(table)]).html()

    return between


def planted(rows, **values):
    return lambda table: table.assign(**{name: table[name].mask(table.index < rows, v) for name, v in values.items()})


def test_a_small_group_is_neither_named_nor_counted(drift):
    table, html = drift(planted(0), planted(6, age=np.nan, sex="HIV"))
    assert "HIV" not in html
    assert not table["shifted"].any()
    assert 6 / 400 not in table[["before", "after"]].to_numpy()


def test_a_shift_from_a_small_group_to_a_large_one_is_found_without_counting_the_small(drift):
    table, html = drift(planted(6, age=np.nan), planted(160, age=np.nan))
    assert table.loc["age", ["what", "after", "shifted"]].tolist() == ["share absent", 0.4, True]
    assert np.isnan(table.loc["age", "before"])
    assert "age (a higher share absent)" in html


def test_a_handful_of_patients_gives_no_all_clear(drift):
    _, html = drift(planted(0), lambda table: table[:8])
    assert "too few patients to tell whether any input has shifted" in html


def test_a_share_that_is_small_only_among_fewer_rows_is_no_drift(drift):
    def gaps(table):
        return table.assign(age=table["age"].mask(table.index % 16 == 0))

    table, _ = drift(lambda table: gaps(table)[:150], gaps)
    assert np.isnan(table.loc["age", "before"]) or table.loc["age", "what"] == "mean"
    assert not table["shifted"].any()


def test_many_columns_raise_few_false_alarms(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 80))).add_prefix("lab_").assign(label=np.arange(1000) % 2)
    table.loc[900:, "lab_7"] += 1
    study = study_of(tmp_path, {"labs": {"kind": "number", "columns": "lab_*"}})
    cohort = cohort_of(study, with_cases(table))
    model = untrained(cohort, study, FrozenFeatures())
    model = model.trained(model.build(), pd.DataFrame())
    rows = model.encode(cohort)

    def has_shifted(old, new):
        return measure_drift(model, rows.take(old), rows.take(new))["shifted"].item()

    assert has_shifted(np.arange(60), np.arange(900, 960))
    assert sum(has_shifted(*rng.choice(900, (2, 40), replace=False)) for _ in range(20)) <= 2
