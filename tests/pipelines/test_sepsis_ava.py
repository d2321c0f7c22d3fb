from joblib import parallel_config

from tests.browser import read_pages


def test_with_no_source_it_reports_on_simulated_stays_and_keeps_the_stories_apart(kedro):
    settings = {"data": {"simulated_stays": 200}, "training": {"max_epochs": 2}, "network": {"hidden": [4]}}
    with parallel_config("sequential"):
        run = kedro("sepsis_ava", **settings, pipelines={"sepsis_ava": {"folds": 0}})
    assert run.summary["simulated"]
    assert run.summary["cohort"]["patients"] == 200
    assert len(run.summary["importance"]) == 17
    assert len(run.summary["explanations"]["recall"]["3-ReLU"]) == 9
    assert "simulated-0" in (run.data / "07_model_output/sepsis/patient_stories.html").read_text(encoding="utf-8")
    assert "simulated-0" not in run.html + run.output
    assert all("not a medical device" in text for text in read_pages(run.report, *run.data.glob("07_*/sepsis/*.html")))
