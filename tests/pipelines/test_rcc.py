import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from kedro.runner import ThreadRunner
from PIL import Image

from fusionlens.auditing.stored import StoredAudit
from fusionlens.errors import InputError
from tests.projects import HOSTILE, finish, mlflow_runs, start, write_clinic

CHECKOUT = Path(__file__).parents[2]


def test_the_main_job_reports_tracks_reuses_and_keeps_patients_private(kedro, tmp_path):
    write_clinic(tmp_path)
    first = kedro("rcc", study="clinic")
    summary = first.summary
    assert (summary["cohort"]["rows"], summary["cohort"]["patients"]) == (240, 120)
    assert summary["model"]["auroc"] > 0.8
    assert sum(summary["importance"].values()) == pytest.approx(1)
    assert min(summary["importance"], key=summary["importance"].get) == HOSTILE
    assert (first.data / "08_reporting/clinic/report.html").read_text() == first.html

    client, (run,) = mlflow_runs(first.data)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "clinic/rcc")
    assert run.data.params["training.max_epochs"] == "8"
    assert run.data.metrics["model.auroc"] == summary["model"]["auroc"]
    assert [point.step for point in client.get_metric_history(run.info.run_id, "train_loss")] == list(range(1, 9))
    assert {file.path for file in client.list_artifacts(run.info.run_id)} == {
        "report.html",
        "summary.json",
        "model_card.html",
        "tripod.html",
    }

    shared = ["mlflow/**/*", "08_reporting/**/*", "06_models/*/audited_model/*/model/*"]
    files = [file for pattern in shared for file in first.data.glob(pattern) if file.is_file()]
    assert len(files) > 20
    assert not [file for file in files if b"SECRET" in file.read_bytes()]
    assert "SECRET" not in first.output

    second = kedro("rcc", study="clinic")
    assert "Making" not in second.output
    assert all(f"Reused {step}" in second.output for step in ("cohort", "model", "fusion features"))

    changed = kedro("training", study="clinic", seed=1)
    assert "Making model" in changed.output
    assert "Reused images" in changed.output
    assert changed.summary["model"] != summary["model"]
    with pytest.raises(InputError, match="different versions"):
        kedro("rcc", study="clinic", options={"from_nodes": ["remove_inputs"]})

    (stored,) = first.data.glob("06_models/clinic/audited_model/*/model")
    assert len(StoredAudit.load(stored.parent).reference.table) == 240
    shutil.rmtree(stored.with_name("reference"))
    assert StoredAudit.load(stored.parent).reference is None


def test_a_threaded_runner_and_a_long_setting_give_one_finished_run(kedro, tmp_path):
    write_clinic(tmp_path, images=False, title="x" * 10_000)
    threaded = kedro("missing_inputs", study="clinic", options={"runner": ThreadRunner()})
    assert [run.info.status for run in mlflow_runs(threaded.data)[1]] == ["FINISHED"]
    summary = threaded.summary
    for layer in threaded.data.glob("0*"):
        shutil.rmtree(layer)
    assert kedro("missing_inputs", study="clinic").summary == summary


def test_a_replaced_image_is_decoded_again(kedro, tmp_path):
    write_clinic(tmp_path, 20)
    kedro("ingest_table", study="clinic")
    file = tmp_path / "clinic/scans/SECRET2.png"
    Image.open(file).rotate(90).save(file)
    assert "Making images" in kedro("ingest_table", study="clinic").output


def test_new_data_is_noticed_and_moves_no_patient(kedro, tmp_path):
    def splits(rows):
        write_clinic(tmp_path, rows, images=False)
        run = kedro("ingest_table", study="clinic")
        assert run.summary["cohort"]["rows"] == rows
        return pd.read_parquet(run.data / "03_primary/clinic/cohort/splits.parquet")["split"]

    before, after = splits(100), splits(200)
    pd.testing.assert_series_equal(after[before.index], before)
    assert after.value_counts().to_dict() == pytest.approx({"train": 60, "validation": 20, "test": 20}, abs=1)


@pytest.mark.parametrize(
    ("pipeline", "parameters", "message"),
    [
        ("rcc", {"study": "clinik"}, "Unknown study 'clinik'.*clinic"),
        ("rc", {}, "Unknown pipeline 'rc'.*rcc"),
        ("rcc", {"study": "clinic", "source": "/no/such/folder"}, "/no/such/folder does not exist"),
        ("rcc", {"study": "clinic", "inputs": {"age": {"column": "years"}}}, "cases.csv.*years"),
        ("rcc", {"study": "clinic", "training": {"epochs": 3}}, "training.epochs: no such setting"),
        ("rcc", {"study": "clinic", "audit": {"metric": "f2"}}, "f2"),
        ("rcc", {"study": "clinic", "audit": {"importance": "guess"}}, "guess"),
        ("rcc", {"study": "clinic", "audit": {"reliability": "guess"}}, "guess"),
        ("rcc", {"study": "clinic", "trainig": {"patience": 3}}, "trainig: no such setting"),
        ("ingest_table", {"study": "clinic", "pipelines": {"retrian": {"min_auroc": 0.9}}}, "retrian.*retrain"),
        ("rcc", {"study": "clinic", "pipelines": {"retrain": {"min_auc": 0.9}}}, "min_auc: no such setting"),
        ("cad_ffr", {"study": "clinic"}, "needs a study whose `data.kind` is coronary"),
    ],
)
def test_bad_input_stops_the_run_before_training(kedro, tmp_path, pipeline, parameters, message):
    write_clinic(tmp_path, 40)
    with pytest.raises(InputError, match=message):
        kedro(pipeline, **parameters)
    assert not (tmp_path / "data/06_models").exists()
    assert all(run.info.status == "FAILED" for run in mlflow_runs(tmp_path / "data")[1])


def test_an_unreadable_image_gives_one_message_that_names_no_patient(kedro, tmp_path):
    write_clinic(tmp_path, 40)
    (tmp_path / "clinic/scans/SECRET7.png").write_text("not an image")
    output = finish(start(tmp_path, "run", "--pipeline=rcc", "--params=study=clinic"), code=1)
    assert output.count("cannot be read") == 1
    assert "Traceback" not in output
    assert "SECRET" not in output
    assert "SECRET7.png" in Path(output.split()[-1]).read_text()


@pytest.mark.parametrize(
    ("command", "arguments"),
    [("kedro", ["run", "--pipeline=synthetic"]), (sys.executable, ["-m", "fusionlens", "--pipelines=synthetic"])],
)
def test_kedro_run_in_the_checkout(kedro, tmp_path, command, arguments):
    parameters = "--params=data.rows=2e2,title=Ward #2,network.hidden=[8,4]"
    output = finish(start(tmp_path, *arguments, parameters, command=command, cwd=CHECKOUT))
    assert "Ward #2 (simulated data)" in output
    assert "Warning" not in output
    assert json.loads((tmp_path / "data/08_reporting/synthetic/summary.json").read_text())["cohort"]["rows"] == 200


def test_the_real_xrays_make_a_cohort(kedro, real_data):
    cohort = kedro("ingest_table", source=real_data / "nih_cxr14").summary["cohort"]
    assert (cohort["rows"], cohort["patients"], cohort["classes"]["Cardiomegaly"]) == (1860, 1100, 185)


def test_every_pipeline_reports_importance_by_the_study_s_method(kedro, tmp_path):
    write_clinic(tmp_path, images=False, audit={"folds": 0, "importance": "gradient"})
    trained, attributed = (kedro(name, study="clinic").summary["importance"] for name in ("training", "attribution"))
    assert trained == attributed
