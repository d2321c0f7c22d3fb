from types import SimpleNamespace

import pytest
from joblib import parallel_config

from fusionlens.storage import records
from fusionlens.study.loading import load_study
from fusionlens.workflows import ava
from fusionlens.workflows.ingest import build_cohort


@pytest.fixture(scope="session")
def run_ava(tmp_path_factory):
    """The whole study, with each result stored and read back as the pipeline does."""

    def stored(value):
        records.save(value, folder := tmp_path_factory.mktemp("record"))
        return records.load(type(value), folder)

    def run(**settings):
        study = load_study("sepsis", settings)
        cohort = build_cohort(study, tmp_path_factory.mktemp("work"))
        with parallel_config("sequential"):
            candidates = stored(ava.train_candidates(cohort, study))
            comparison = stored(ava.compare_explanations(cohort, candidates))
        growth = stored(ava.follow_growth(cohort, candidates))
        report = ava.ava_report(study, cohort, candidates, comparison, growth)
        return SimpleNamespace(
            study=study, cohort=cohort, candidates=candidates, comparison=comparison, growth=growth, report=report
        )

    return run


@pytest.fixture(scope="session")
def simulated(run_ava):
    return run_ava(
        data={"simulated_stays": 2000},
        network={"hidden": [8], "dropout": 0},
        training={"max_epochs": 12, "learning_rate": 0.02},
        pipelines={"sepsis_ava": {"explained": 200, "folds": 3}},
    )
