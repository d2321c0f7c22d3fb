"""Both clinical studies, from raw stand-in files to scored new patients."""

import pandas as pd
import pytest

from fusionlens.simulation.stand_ins import write_stand_in

SMALL = {"encoder": "small_cnn", "frozen": False, "size": 24}


@pytest.mark.parametrize(
    ("study", "source_pipeline", "image", "patients", "new_rows"),
    [("cardiomegaly", "ingest_mimic", "xray", 120, 8), ("breast", "breast_mip", "mip", 50, 7)],
)
def test_from_raw_files_to_scores(kedro, tmp_path, study, source_pipeline, image, patients, new_rows):
    settings = {
        "source": write_stand_in(study, tmp_path / "raw", patients=patients),
        "inputs": {image: SMALL},
        "split": {"validation": 0.25, "test": 0.25},
        "training": {"learning_rate": 0.003, "batch_size": 16, "max_epochs": 10},
    }
    cohort = kedro(source_pipeline, **settings).summary["cohort"]
    audit = kedro("rcc", study=study, **settings)
    assert audit.summary["cohort"]["rows"] == cohort["rows"] > patients
    assert audit.summary["model"]["auroc"] > 0.7
    assert "imulated" in audit.html
    assert str(tmp_path / "raw") not in audit.html

    kedro("score", study=study, new=write_stand_in(study, tmp_path / "new", patients=4, seed=1))
    (scores,) = (audit.data / "07_model_output" / study).glob("*.csv")
    assert pd.read_csv(scores)["risk"].between(0, 1).tolist() == [True] * new_rows
