"""What the release of format 1 stored opens whole, and gives the scores that it gave then."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

import fusionlens as fl
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.scoring import Scores
from fusionlens.storage import records


@pytest.fixture
def released(kedro, tmp_path, monkeypatch):
    """The project folder that `format_1/make.py` wrote, as the project of the `kedro` fixture."""
    with tarfile.open(Path(__file__).with_name("format_1") / "project.tar.xz") as archive:
        members = [member.replace(name=member.name.removeprefix("project/")) for member in archive.getmembers()[1:]]
        for member in members:
            member.linkname = member.linkname.removeprefix("project/")
        archive.extractall(tmp_path, members, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def assert_scores_as_released(scores, folder, study):
    expected = pd.read_csv(folder / f"expected-{study}.csv")
    columns = expected.columns.drop("problem")
    pd.testing.assert_frame_equal(pd.read_csv(scores)[columns], expected[columns], atol=1e-4, rtol=0)
    assert pd.read_csv(scores)["problem"].isna().tolist() == expected["problem"].isna().tolist()


@pytest.mark.parametrize("study", ["clinic", "own"])
def test_models_of_format_1_score_as_they_did(released, kedro, study):
    page = fl.score(study, "today").save(released / "python").read_text(encoding="utf-8")
    assert ("This model was stored without its past patients" in page) == (study == "clinic")  # which has pictures
    assert_scores_as_released(released / "python" / "scores.csv", released, study)

    (copy := released / "data" / "07_model_output" / study / "scores.csv").unlink()
    kedro("score", study=study, new=released / "today")
    assert_scores_as_released(copy, released, study)
    assert kedro("evaluate", study=study, new=released / "today").summary["model"]["auroc"] > 0.7


@pytest.mark.parametrize("study", ["clinic", "own"])
def test_scores_of_format_1_open_whole_and_give_a_page(released, study):
    folder = released / "data" / "07_model_output" / study / "scores"
    scores = records.load(Scores, folder / (folder / "latest").read_text())
    page = scores.save(released / "again").read_text(encoding="utf-8")
    assert_scores_as_released(released / "again" / "scores.csv", released, study)
    assert all(f'"{case}"' in page for case in scores.table["id"])
    assert page.count('"/9j/') == sum((scores.cards.rows[name] >= 0).sum() for name in scores.cards.images) > 0  # JPEG


def test_cohorts_and_audits_of_format_1_open_whole(released):
    source = pd.read_csv(released / "clinic" / "cases.csv")
    folder = released / "data" / "03_primary" / "clinic" / "cohort"
    cohort = records.load(Cohort, folder / (folder / "latest").read_text())
    assert cohort.table["id"].tolist() == source["id"].tolist()
    pd.testing.assert_series_equal(cohort.table["counts.white"], source["white"], check_names=False)
    assert cohort.pixels["scan"].shape == (source["scan"].count(), 1, 16, 16)

    audits = [StoredAudit.load(model.parent) for model in released.glob("data/06_models/*/audited_model/*/model")]
    assert len(audits) == 3
    for audit in audits:
        assert len(audit.reference.table) == 400
        assert audit.model.results.importance.default.table["share"].sum() == pytest.approx(1)
        assert audit.model.results.missing.table["auroc"].iloc[-1] == 0.5


def test_splits_of_format_1_are_kept_and_its_champion_meets_a_challenger(released, kedro):
    file = released / "data" / "03_primary" / "clinic" / "cohort" / "splits.parquet"
    before = pd.read_parquet(file)["split"]
    assert "Nothing new" in kedro("retrain", study="clinic").output

    summary = kedro("retrain", study="clinic", seed=1, split={"test": 0.4}).summary
    assert (summary["retraining"]["version"], summary["retraining"]["compared_with"]) == (2, 1)
    assert (summary["comparison"]["patients"], summary["comparison"]["left_out"]) == ((before == "test").sum(), 0)
    pd.testing.assert_series_equal(pd.read_parquet(file)["split"], before)
