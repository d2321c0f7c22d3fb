"""Scoring and evaluation, from Python and as pipelines, with one small model of a table and images."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from scipy.special import expit

import fusionlens as fl
from fusionlens.auditing.stored import StoredAudit
from fusionlens.models import train
from fusionlens.scoring import Scorer
from fusionlens.scoring.overview import overview_chapter
from fusionlens.scoring.serving import answer
from fusionlens.storage import records
from fusionlens.study import Study
from fusionlens.study.loading import amended
from fusionlens.workflows.ingest import build_cohort
from tests.cohorts import head_and_samples

STUDY = {
    "data": {"kind": "table", "label": {"column": "label", "names": ["well", "ill"]}},
    "inputs": {
        "scan": {"kind": "image", "size": 8, "width": 2},
        "lab": {"kind": "number", "unit": "mg/L"},
        "age": {"kind": "number"},
        "sex": {"kind": "category"},
    },
    "subgroups": ["sex"],
    "training": {"max_epochs": 6, "learning_rate": 0.01},
    "audit": {"folds": 0, "compare": ["probability"]},
}


def patients(folder, rows, seed, *, lab_effect=2.5, age_effect=0.7, bias=0.0, older=0):
    """The lab value matters most, and one patient in ten lacks their age. Ids repeat, as they do between sites."""
    rng = np.random.default_rng(seed)
    lab, age = rng.normal(size=(2, rows))
    names = [f"scan{number}.png" for number in range(rows)]
    folder.mkdir(exist_ok=True)
    for name in names:
        Image.fromarray(rng.integers(255, size=(8, 8), dtype=np.uint8)).save(folder / name)
    table = pd.DataFrame(
        {
            "id": [f"case{number}x" for number in range(rows)],
            "patient": [f"P{number}x" for number in range(rows)],
            "scan": names,
            "lab": 5 + lab,
            "age": np.where(rng.random(rows) < 0.1, np.nan, 60 + older + 10 * age),
            "sex": rng.choice(["F", "M"], rows),
            "label": (rng.random(rows) < expit(lab_effect * lab + age_effect * age + bias)).astype(int),
        }
    )
    table.to_csv(folder / "table.csv", index=False)
    return table


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    patients(folder := tmp_path_factory.mktemp("source"), 2500, 0)
    return folder


@pytest.fixture(scope="module")
def audited(source, tmp_path_factory):
    study = Study(name="ward", source=source, **STUDY)
    cohort = build_cohort(study, tmp_path_factory.mktemp("work"))
    model = train(cohort, study)
    features = model.encode(cohort)
    results = fl.audit(*head_and_samples(study, model, features), compare=[]).results
    return StoredAudit.of(study, cohort, model, features, results)


@pytest.fixture
def today(tmp_path):
    table = patients(folder := tmp_path / "today", 14, 1).drop(columns="label").assign(age=60.0)
    table.loc[0, "sex"], table.loc[1, ["lab", "age"]], table.loc[2, "age"] = "<b>X</b>", np.nan, 1e300
    table.loc[4, ["scan", "lab", "age", "sex"]] = np.nan
    (folder / "scan3.png").write_text("not an image")
    table.to_csv(folder / "table.csv", index=False)
    return folder, table


def test_each_fault_stays_with_its_patient(audited, today):
    folder, new = today
    scores = fl.score(audited, folder)
    table, html = scores.table, scores.page().html()
    assert table["id"].tolist() == new["id"].tolist()
    assert table["missing"][:6].tolist() == ["sex", "lab, age", "", "scan", "scan, lab, age, sex", ""]
    assert "never saw this sex" in table["problem"][0]
    assert "cannot be read" in table["problem"][3]
    assert table["next_tests"][1].startswith("lab")
    assert table["gain_lab"][1] > 0.15 > table["gain_age"][1]
    assert table["out_of_range"].tolist() == table.index.isin([2, 4]).tolist() == table["reliability"].isna().tolist()
    assert "<b>X</b>" not in html
    clean = fl.score(audited, new[5:], images=folder).table
    pd.testing.assert_frame_equal(clean, table[5:].reset_index(drop=True), atol=1e-5)


def test_scores_follow_the_truth_and_contributions_add_up(audited, tmp_path):
    new = patients(tmp_path, 200, 2).dropna()
    table = fl.score(audited, new, images=tmp_path).table
    truth = expit(2.5 * (new["lab"] - 5) + 0.07 * (new["age"] - 60)).to_numpy()
    assert np.nanmean(np.abs(table["risk"] - truth)) < 0.07
    baseline = expit(audited.model.head.logits(audited.model.moments.mean[None])).item()
    added = table.filter(like="contribution_").sum(axis=1) + baseline
    assert added.to_numpy() == pytest.approx(table["model_output"], abs=1e-4)
    assert ((table["model_output"] >= table["threshold"]) == (table["prediction"] == "ill")).all()


def test_the_stored_model_scores_the_same_without_its_rows(audited, today, tmp_path):
    records.save(replace(audited, reference=None), tmp_path / "model")
    bare = fl.score(tmp_path / "model", today[0])
    assert set(bare.table.pop("model")) == {f"ward-{records.folder_checksum(tmp_path / 'model' / 'model')}"}
    pd.testing.assert_frame_equal(bare.table, fl.score(audited, today[0]).table.drop(columns="model"))
    bare = fl.score(tmp_path / "model", today[0])
    assert "No past patients are shown. The model came without its reference" in bare.save(tmp_path / "out").read_text()
    assert len(pd.read_csv(tmp_path / "out" / "scores.csv")) == 14


def test_a_decimal_mark_is_for_text_alone_in_frames_and_requests(audited):
    commas = replace(
        audited, model=replace(audited.model, study=amended(audited.model.study, {"data": {"decimal": ","}}))
    )
    frame = pd.DataFrame({"lab": pd.Series([4.125, "4,125", 4125.0, "4.125"], dtype=object), "age": 60})
    for outputs in (fl.score(commas, frame).table["model_output"], answer(Scorer(commas), frame)["model_output"]):
        assert outputs[0] == outputs[1] != outputs[2] == outputs[3]


def test_a_setting_that_scoring_cannot_obey_is_refused(audited, today):
    with pytest.raises(ValueError, match=r"not made with this `inputs.scan.size`"):
        fl.score(audited, today[0], settings={"inputs": {"scan": {"size": 32}}})


def test_the_shareable_report_gives_no_rare_pattern_of_gaps_away(audited):
    frame = pd.DataFrame({"scan": "", "lab": 5.0, "age": [np.nan] * 18 + [60.0] * 42, "sex": ["F"] * 58 + [None] * 2})
    scores = fl.score(audited, frame).table
    scores["missing"] = scores["missing"].str.replace(r"scan(, )?", "", regex=True)
    chapter = overview_chapter(scores, ("well", "ill"), ())
    assert chapter.blocks[0].frame.to_numpy().tolist() == [["age", "18 rows"], ["sex", "fewer than 11 patients"]]
    assert chapter.summary["scores"]["incomplete"] is None
    assert "20" not in chapter.findings[-1].text


def test_evaluation_passes_a_like_site_and_fails_an_unlike_one(audited, tmp_path):
    patients(tmp_path / "like", 1500, 3)
    like = fl.evaluate(audited, tmp_path / "like")
    assert like.holds["performance"] is True
    assert False not in like.holds.values()
    assert not like.drift["shifted"].any()
    assert like.summary["judged"]["left_out"] == 0
    assert like.summary["judged"]["known_ids"] == (audited.reference.table["split"][:1500] != "test").sum()
    patients(tmp_path / "unlike", 1000, 4, lab_effect=0.3, age_effect=2, bias=-1, older=8)
    unlike = fl.evaluate(audited, tmp_path / "unlike")
    assert unlike.holds == {"performance": False, "importance": False, "calibration": False}
    assert unlike.drift.index[unlike.drift["shifted"]].tolist() == ["age"]
    assert unlike.drift.loc["age", "shift"] == pytest.approx(0.8, abs=0.12)


def test_evaluation_leaves_out_those_the_model_was_fitted_on(audited, source):
    again = fl.evaluate(audited, source)
    pd.testing.assert_frame_equal(
        again.results.performance, audited.model.results.reliability.test.performance, atol=1e-3
    )
    assert again.summary["judged"]["left_out"] == (audited.reference.table["split"] != "test").sum()


def test_evaluation_knows_a_patient_in_another_letter_case(audited, source):
    table = pd.read_csv(source / "table.csv")
    again = fl.evaluate(audited, table.assign(patient=table["patient"].str.upper()), images=source)
    assert again.summary["judged"]["left_out"] == (audited.reference.table["split"] != "test").sum()


def test_evaluation_knows_patients_under_new_pseudonyms(audited, source):
    table = pd.read_csv(source / "table.csv")[:600]
    renamed = table.assign(patient=table["patient"].str[::-1])
    fitted_on = (audited.reference.table["split"][:600] != "test").sum()
    assert fl.evaluate(audited, renamed, images=source).summary["judged"]["left_out"] == fitted_on


def test_evaluation_withholds_its_verdict_where_shared_patients_cannot_be_singled_out(audited, tmp_path, monkeypatch):
    patients(tmp_path, 1500, 3)
    monkeypatch.setattr("fusionlens.scoring.likeness.chance_of_mingling", lambda new, old: 0)
    result = fl.evaluate(audited, tmp_path)  # which passes otherwise
    assert set(result.holds.values()) == {None}
    assert result.findings[0].warning
    assert result.summary["judged"]["overlap"]
    assert "holds" not in " ".join(result.summary["findings"])
    assert "'holds': True" not in str(result.summary)


@pytest.mark.parametrize(
    "settings",
    [{"inputs": {"age": {"column": "Agee"}}}, {"inputs": {"scan": {"path": "{fiel}"}}}, {"data": {"patient": "MRM"}}],
)
def test_a_misspelt_override_is_refused(audited, today, settings):
    with pytest.raises(ValueError, match=r"names the column '(Agee|fiel|MRM)'"):
        fl.score(audited, today[0], settings=settings)


def test_an_override_is_obeyed_beside_a_column_with_the_input_s_name(audited):
    frame = pd.DataFrame({"lab": [4.0, 6.0], "other": [6.0, 4.0]})
    outputs = fl.score(audited, frame, settings={"inputs": {"lab": {"column": "other"}}}).table["model_output"]
    assert outputs.tolist() == pytest.approx(fl.score(audited, frame).table["model_output"][::-1].tolist())


def test_what_training_settled_reads_frames_and_requests(audited, tmp_path):
    study = amended(audited.model.study, {"data": {"absent": -999}})
    records.save(replace(audited, model=replace(audited.model, study=study), reference=None), tmp_path / "model")
    stored = StoredAudit.load(tmp_path / "model")
    highest = np.sort(audited.reference.table["age"].dropna())[-11]
    meant = fl.score(stored, pd.DataFrame({"age": [5, highest, np.nan], "lab": 5})).table["model_output"]
    frame = pd.DataFrame({"age": ["<5", "inf", "-999"], "lab": 5})
    for outputs in (fl.score(stored, frame).table["model_output"], answer(Scorer(stored), frame)["model_output"]):
        assert outputs.tolist() == pytest.approx(meant.tolist())
    frame = pd.DataFrame({"lab": ["5,250", "5.250", 5.25], "age": 60})
    answers = answer(Scorer(stored), frame)
    assert "data.decimal" in answers["problem"][0]  # no result was in the thousands
    assert answers["model_output"][1] == pytest.approx(answers["model_output"][2])


def test_the_study_s_own_table_is_never_scored_in_place_of_the_new_one(audited, source, tmp_path):
    patients(tmp_path, 7, 1)
    study = amended(audited.model.study, {"data": {"table": str(source / "table.csv")}})
    assert len(fl.score(replace(audited, model=replace(audited.model, study=study)), tmp_path).table) == 7


def test_the_pipelines(kedro, today, tmp_path):
    patients(tmp_path / "source", 200, 0)
    patients(tmp_path / "other", 60, 5)
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies" / "ward.yml").write_text(yaml.safe_dump(STUDY | {"training": {"max_epochs": 1}}))
    with pytest.raises(ValueError, match="never trains"):
        kedro("score", study="ward", new=today[0])
    audit = kedro("rcc", study="ward", source=tmp_path / "source")
    examples = (audit.data / "07_model_output" / "ward" / "examples.html").read_text()
    assert examples.count("<img") == 2  # the contact sheets; the cards are drawn when they are opened
    assert '"outcome":[' in examples
    with pytest.raises(ValueError, match="new=<path>"):
        kedro("score", study="ward")

    run = kedro("score", study="ward", new=today[0])
    folder = run.data / "07_model_output" / "ward"
    assert (run.summary["cohort"]["rows"], run.summary["scores"]["problems"]) == (14, None)
    assert "Fewer than 11 patients with a problem" in run.html
    pd.testing.assert_series_equal(pd.read_csv(folder / "scores.csv")["risk"], fl.score("ward", today[0]).table["risk"])
    assert "case0x" in (folder / "patients.html").read_text()
    assert "case0x" not in run.html + run.output + str(run.summary)

    today[1][:3].to_csv(today[0] / "table.csv", index=False)
    assert kedro("score", study="ward", new=today[0]).summary["cohort"]["rows"] == 3

    summary = kedro("evaluate", study="ward", new=tmp_path / "other").summary
    assert summary["cohort"]["patients"] == 60
    assert set(summary["importance"]) == set(STUDY["inputs"])
    assert summary["model"]["auroc_low"] < summary["model"]["auroc"]
