import numpy as np
import pandas as pd

from fusionlens.inputs import ImageInput
from fusionlens.retraining.champion_rows import as_champion_reads
from fusionlens.study import Study
from fusionlens.workflows.ingest import build_cohort
from tests.inputs.imaging.exports import brightness, pillow


def test_a_champion_gets_its_own_crop_of_the_challengers_rows_also_from_a_renamed_column(tmp_path):
    rng = np.random.default_rng(0)
    files = [pillow(rng.integers(256, size=(16, 32), dtype=np.uint8), tmp_path / f"{n}.png") for n in range(5)]
    table = pd.DataFrame({"patient": list("abcdef"), "label": [0, 1] * 3, "film": [*files, files[0]]})
    table.to_csv(tmp_path / "cases.csv", index=False)
    inputs = {"scan": {"kind": "image", "size": 16, "column": "film", "copies": "keep"}}
    study = Study(name="ward", source=tmp_path, data={"kind": "table"}, inputs=inputs)
    champion = {"scan": ImageInput(**ImageInput.from_format_1({"kind": "image", "size": 16}))}

    rows, notes = as_champion_reads(build_cohort(study, tmp_path / "new"), study, champion, tmp_path / "old")
    expected = [brightness(file, 16, fit="crop") for file in table["film"]]
    np.testing.assert_allclose(rows.pixels["scan"][rows.table["scan"]] / 65535, expected)
    assert not notes
