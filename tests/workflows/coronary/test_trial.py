import re

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.metrics import roc_auc_score

from fusionlens.errors import InputError
from fusionlens.report import Report
from fusionlens.simulation import coronary
from fusionlens.storage import records
from fusionlens.study.loading import load_study
from fusionlens.workflows.coronary import Trial, run_trial
from fusionlens.workflows.coronary.chapters import truth_chapter, verdict_chapter


def trial_of(study, work):
    return run_trial(study, coronary.index(study, work))


def own_study(folder, *, count=80, truth="own flow", population=2000):
    """Made-up catheter results, whose FFR follows each patient's own flow or ignores it."""
    rng = np.random.default_rng(0)
    flow, narrow, wide = rng.uniform(0.02, 0.25, count), rng.uniform(1.15, 1.5, count), np.full(count, 4.6)
    felt = flow if truth == "own flow" else np.full(count, 0.125)
    ffr = coronary.ffr_patient_flow(felt, narrow, wide, np.full(count, 10.0)).clip(0.2)
    columns = {"flow": flow, "stenosis_diameter": narrow, "artery_diameter": wide, "stenosis_length": 10, "ffr": ffr}
    pd.DataFrame(columns).assign(patient=[f"mrn{n}" for n in range(count)]).to_csv(folder / "own.csv", index=False)
    return load_study("cad", {"source": folder / "own.csv", "data": {"population": population, "noise": 0.05}})


@pytest.mark.parametrize(
    ("options", "answer"), [({}, "Yes"), ({"truth": "one flow"}, "No, not"), ({"count": 12}, "Too few")]
)
def test_the_answer_follows_the_data(tmp_path, options, answer):
    trial = trial_of(own_study(tmp_path, **options), tmp_path)
    report = Report("", [verdict_chapter(trial), truth_chapter(trial)])
    assert report.summary["cad_ffr"]["answer"].startswith(f"Is a perfusion scan worth it? {answer}")
    assert trial.solved is None and trial.example is None
    assert "mrn" not in report.html() + str(report.summary)


@pytest.mark.parametrize("few_ffr", [0.437, 0.937], ids=["few at high risk", "few at low risk"])
def test_a_small_class_of_own_patients_is_neither_counted_nor_drawn(tmp_path, few_ffr):
    """Seven patients have two lesions each, so their lesions alone would be enough."""
    study = own_study(tmp_path)
    lesions = pd.read_csv(study.source).assign(ffr=1.4 - few_ffr)
    lesions.loc[:13, "ffr"] = few_ffr
    lesions.loc[:13, "patient"] = [f"planted{n // 2}" for n in range(14)]
    lesions.to_csv(study.source, index=False)
    records.save(trial_of(study, tmp_path), tmp_path / "trial")
    trial = records.load(Trial, tmp_path / "trial")
    report = Report("", [verdict_chapter(trial), truth_chapter(trial)])
    summary = report.summary["cad_ffr"]
    assert (summary["high_risk_lesions"], summary["estimators"]) == (None, [])
    assert trial.curves.empty
    assert "Too few reference patients to tell: fewer than 11" in summary["answer"]
    assert "<img" not in report.html()
    assert not re.search(r"\b(7|14|66)\b", str(report.chapters[0].blocks) + summary["answer"])


def test_the_ffr_of_a_few_own_patients_is_not_averaged(tmp_path):
    few = truth_chapter(trial_of(own_study(tmp_path, count=10), tmp_path))
    assert np.isnan(few.summary["reference_ffr"]["formula_error"]).all()
    enough = truth_chapter(trial_of(own_study(tmp_path, count=11), tmp_path))
    assert np.isfinite(enough.summary["reference_ffr"]["formula_error"]).all()


def test_auroc_is_that_of_the_cohort_and_more_copies_do_not_narrow_it(tmp_path):
    study = own_study(tmp_path)
    rows = coronary.index(study, tmp_path).table
    few, many = (
        trial_of(one, tmp_path).performance.set_index(["noise", "estimator"]).loc[0.05, "geometry"]
        for one in (study, own_study(tmp_path, population=20_000))
    )
    assert few["auroc"] == pytest.approx(roc_auc_score(rows["label"], rows["percent_stenosis"]))
    assert many["auroc_high"] - many["auroc_low"] > 0.85 * (few["auroc_high"] - few["auroc_low"])


def test_a_solved_trial_is_stored_and_drawn(tmp_path):
    data = {"flows_m_s": [0.02, 0.08], "diameter_ratios": [0.35], "stenosis_lengths_mm": [10], "resolution": 0.5}
    data |= {"physiology": {"aortic_pressure_mmhg": 20}, "population": 100}
    with parallel_config("sequential"):
        records.save(trial_of(load_study("cad", {"data": data}), tmp_path), tmp_path / "trial")
    trial = records.load(Trial, tmp_path / "trial")
    assert trial.example.case.flow_m_s == 0.08
    assert np.abs(trial.solved["ffr"] - trial.solved["formula"]).max() < 0.05
    assert Report("", [truth_chapter(trial)]).html().count("<img") == 4


def test_labels_without_ffr_are_refused(tmp_path):
    study = own_study(tmp_path)
    labelled = pd.read_csv(study.source).drop(columns="ffr").assign(label=1, percent_stenosis=0.7)
    labelled.to_csv(study.source, index=False)
    with pytest.raises(InputError, match="needs each lesion's FFR"):
        trial_of(study, tmp_path)
