import shutil

import pandas as pd
import pytest

from fusionlens.errors import InputError
from tests.projects import mlflow_runs, write_clinic

pytestmark = pytest.mark.usefixtures("undrawn")


def test_later_runs_keep_the_audit_and_earlier_scores_and_obey_or_refuse_overrides(kedro, tmp_path):
    write_clinic(tmp_path, audit={"folds": 0, "compare": []})
    reports = tmp_path / "data/08_reporting/clinic"
    assert kedro("ingest_table", study="clinic").html == (reports / "report.html").read_text()
    audit = kedro("rcc", study="clinic")

    cases = pd.read_csv(tmp_path / "clinic/cases.csv")
    cases = cases.assign(id="new" + cases["id"], patient="new" + cases["patient"])
    cases[:20].to_csv(tmp_path / "clinic/north.csv", index=False)
    renamed = cases.rename(columns={"age": "years", "label": "outcome"}).assign(site=["a", "a", "b", "b"] * 60)
    renamed.to_csv(tmp_path / "clinic/south.csv", index=False)
    north = {"study": "clinic", "new": tmp_path / "clinic/north.csv"}
    south = {"study": "clinic", "new": tmp_path / "clinic/south.csv", "inputs": {"age": {"column": "years"}}}

    first = kedro("score", **north).patient_files["scores.csv"]
    second = kedro("score", **south).patient_files["scores.csv"]
    assert (len(pd.read_csv(first)), len(pd.read_csv(second))) == (20, 240)
    assert pd.read_csv(second)["model_output"][:20].tolist() == pytest.approx(pd.read_csv(first)["model_output"])
    assert (tmp_path / "data/07_model_output/clinic/scores.csv").read_bytes() == second.read_bytes()

    (tmp_path / "conf/local").mkdir(parents=True)
    (tmp_path / "conf/local/parameters.yml").write_text("training: {max_epochs: 99}")
    label = {"column": "outcome", "names": ["negative", "positive"]}
    evaluation = kedro("evaluate", **south, data={"label": label}, subgroups=["site"], source="/moved", seed=0)
    assert "site" in str(evaluation.summary["subgroups"])
    logged = mlflow_runs(audit.data)[1][-1].data.params
    assert (logged["data.label.column"], logged["training.max_epochs"]) == ("outcome", "8")
    with pytest.raises(InputError, match="not made with this `seed`"):
        kedro("score", **north, seed=1)

    kedro("ingest_table", study="clinic", data={"table": "cases.csv"})
    assert (reports / "report.html").read_text() == audit.html
    assert (reports / "summary.json").read_bytes() == audit.report.with_name("summary.json").read_bytes()

    scans = [tmp_path / f"clinic/scans/SECRET{row}.png" for row in (0, 1)]
    for scan in scans:
        scan.write_bytes(scan.read_bytes().ljust(1000, b"\0"))
    shutil.copystat(*scans)
    before = pd.read_csv(kedro("score", **north).patient_files["scores.csv"])["contribution_scan"]
    aside = scans[0].rename(tmp_path / "aside")
    scans[1].rename(scans[0])
    aside.rename(scans[1])
    after = pd.read_csv(kedro("score", **north).patient_files["scores.csv"])["contribution_scan"]
    assert (after != before).tolist() == [True, True] + [False] * 18
