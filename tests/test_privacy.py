"""Plant small groups in a cohort, run what users run, and search everything shareable for them."""

import json
import re
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fusionlens import privacy
from fusionlens.auditing.stored import StoredAudit

LABS = [f"lab{number}" for number in range(14)]  # so many inputs that patterns of absence are picked from the rows
STUDY = {
    "data": {"kind": "table", "split": "fold", "label": {"column": "label", "exclude": ["unclear"]}},
    "inputs": {name: {"kind": "number"} for name in LABS}
    | {"weight": {"kind": "number", "mark_absent": True}, "dialysis": {"kind": "number"}, "ward": {"kind": "category"}},
    "subgroups": ["ward", "site", "dialysis"],
    "network": {"hidden": [8]},
    "training": {"max_epochs": 10, "learning_rate": 0.02},
    "audit": {"compare": ["probability"]},
    "pipelines": {"retrain": {"max_calibration_error_missing": 1, "max_calibration_error": 1}},
}
RARE_WARD, RARE_FLAG, RARE_GAP = 0, 5, 10  # one training patient each


def write_patients(file, count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, len(LABS))), columns=LABS).assign(
        patient=[f"SECRET{seed}-{row}" for row in range(count)],
        fold=np.array(["train", "train", "train", "validation", "test"])[np.arange(count) % 5],
        weight=rng.normal(80, 10, count),
        dialysis=0,
        ward=rng.choice(["north", "south"], count),
        site=rng.choice(["A", "B"], count),
    )
    table["label"] = (table["lab0"] + table["lab1"] + rng.normal(size=count) > 0).astype(int).astype(str)
    table.loc[[RARE_WARD, 4, 9, 14], "ward"] = "SECRETward"
    table.loc[[19, 24, 29], "site"] = "SECRETsite"
    table.loc[[RARE_FLAG, 34], "dialysis"] = 1
    table.loc[[RARE_GAP, 39], "weight"] = np.nan
    table.loc[[3, 8], ["lab3", "lab7", "lab11"]] = np.nan
    table.loc[[40, 41, 42], "label"] = "unclear"
    table.to_csv(file, index=False)
    return table


def cells_of(html, caption):
    (table,) = re.findall(rf"<caption>{caption}.*?</table>", html, re.DOTALL)
    return [re.findall(r"<td>(.*?)</td>", row) for row in re.findall(r"<tr><td>.*?</tr>", table, re.DOTALL)]


def test_planted_patients_are_in_nothing_shareable(kedro, tmp_path):
    table = write_patients(tmp_path / "past.csv", 600, 0)
    write_patients(tmp_path / "new.csv", 150, 1)
    (tmp_path / "wards.yml").write_text(yaml.safe_dump(STUDY | {"source": str(tmp_path / "past.csv")}, sort_keys=False))
    audit = kedro("retrain", study="wards")
    evaluation = kedro("evaluate", study="wards", new=tmp_path / "new.csv")
    scoring = kedro("score", study="wards", new=tmp_path / "new.csv")

    # No name, in any file, figure, table or log.
    patterns = ["mlflow/**/*", "08_reporting/**/*", "06_models/*/audited_model/*/model/*"]
    files = [file for pattern in patterns for file in audit.data.glob(pattern) if file.is_file()]
    texts = [run.output.encode() for run in (audit, evaluation, scoring)]
    for file in files:
        texts.append(pd.read_parquet(file).to_csv().encode() if file.suffix == ".parquet" else file.read_bytes())
        texts += map(b64decode, re.findall(rb"svg\+xml;base64,([\w+/=]+)", texts[-1]))
    assert sum(b"south" in text for text in texts) > 5
    assert not [text[:200] for text in texts if b"SECRET" in text]

    # No count, directly or by subtraction.
    for run in (audit, evaluation):
        rows = run.summary["cohort"]["rows"]
        assert [line["removed"] for line in run.summary["cohort"]["flow"]] == [0, None]
        assert str(rows + 3) not in json.dumps(run.summary["cohort"])
        counts = [cell for line in cells_of(run.html, "Characteristics") for cell in line if cell.endswith("%)")]
        assert min(int(cell.split()[0]) for cell in counts) >= 11
        subgroups = pd.DataFrame(run.summary["subgroups"])
        assert subgroups["patients"].min() >= 11
        assert subgroups.groupby("column")["rows"].sum().nunique() == 1
    assert scoring.summary["scores"]["incomplete"] is None
    assert {count for _, count in cells_of(scoring.html, "Absent inputs")} == {"fewer than 11 patients"}

    # No pattern of absence that only two patients have.
    (folder,) = audit.data.glob("06_models/wards/audited_model/*/model")
    model = StoredAudit.load_shared(folder).model
    stored_patterns = [curves.missing for curves in model.results.reliability.curves.patterns]
    assert ("lab3", "lab7", "lab11") not in [*stored_patterns, *model.results.missing.table["missing"]]
    assert not model.results.missing.table["rows"].isin(range(1, 11)).any()

    # No patient's values from the moments.
    moments, layout = model.moments, model.fitted.layout
    scalers = [model.fitted.preprocessing[name] for name in LABS]
    centre, factor = np.array([[scaler.mean[0], scaler.factor[0]] for scaler in scalers]).T
    for column in range(layout.slices["weight"].start + 1, layout.width):
        slopes = moments.covariance[column, : len(LABS)] * (moments.count - 1)
        for row in (RARE_WARD, RARE_FLAG, RARE_GAP):
            truth = (table.loc[row, LABS].to_numpy(float) - centre) * factor
            best_multiple = slopes * (slopes @ truth) / (slopes @ slopes or 1)
            assert np.linalg.norm(truth - best_multiple) > 0.7 * np.linalg.norm(truth)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6))
def test_what_is_withheld_is_never_a_small_sum_and_nothing_is_withheld_without_need(sizes):
    sizes = np.array(sizes)
    hidden = privacy.hidden_groups(sizes)
    assert not any(map(privacy.is_small, sizes[~hidden]))
    assert not privacy.is_small(sizes[hidden].sum()) or not sizes[~hidden].any()
    assert hidden.any() == any(map(privacy.is_small, sizes))


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([0] * 30 + [1] * 11, [0] * 30 + [1] * 11),
        ([0] * 30 + [1] * 10, [0] * 40),
        ([0] * 30 + [1] * 20 + [2], [0] * 30 + [1] * 20 + [0]),
        ([5] * 30 + [1, 2, 3, 4, np.nan], [5] * 34 + [np.nan]),
        ([np.nan] * 30 + [1, 2, 3], [np.nan] * 33),
        (list(range(20)), list(range(20))),
    ],
)
def test_censored_numbers(values, shown):
    np.testing.assert_array_equal(privacy.censored(np.array(values, float), np.arange(len(values))), shown)
