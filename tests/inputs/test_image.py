"""An image input from a study's settings to its cohort."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from fusionlens.cohort import SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs import ImageInput
from fusionlens.simulation.stand_ins.chest import draw_chest
from fusionlens.storage import records
from fusionlens.study import Study
from fusionlens.study.loading import checked, load_study
from fusionlens.workflows.ingest import build_cohort, read_index
from tests.inputs.imaging.exports import PICTURE, WRITERS, brightness, deep, dicom, pillow

SQUARE = PICTURE[:, :96]


def study_of(folder, files, patients=None, **settings):
    patients = patients or ["one"] * len(files)
    table = pd.DataFrame({"patient": patients, "label": np.arange(len(files)) % 2, "scan": files})
    table.to_csv(folder / "cases.csv", index=False)
    inputs = {"scan": {"kind": "image", "size": 32} | settings}
    return checked(Study, {"name": "ward", "source": folder, "data": {"kind": "table"}, "inputs": inputs}, "the study")


def films(folder, peaks):
    return [pillow((SQUARE / SQUARE.max() * peak).astype(np.uint16), folder / f"{peak}.png") for peak in peaks]


def white_of(spec, file, peak):
    """The value that `spec` takes for white in one of `films`."""
    return peak / (spec.model_copy(update={"size": 96}).decode(file, np.uint16).max() / 65535)


@pytest.mark.parametrize(
    ("training", "whites"),
    [
        ({4000: 4095, 3900: 4095, 3700: 4095}, {700: 4095, 1000: 1023, 250: 255, 15000: 16383}),
        ({4000: 4095, 3000: 4095, 2400: 4095}, {700: 1023, 400: 4095}),  # dim films are usual here
        ({4000: 4095, 3900: 4095, 800: 4095}, {1000: 4095, 60000: 65535, 250: 255}),  # one dark film
        (dict.fromkeys((32767, 30000, 15000), 32767), {9000: 32767, 4000: 4095}),  # only one shows the odd depth
        ({30000: 65535, 25000: 65535}, {32767: 65535}),  # and if none does, a later one is not twice as bright
        (dict.fromkeys((3000, 3500, 3900, 4500, 6000), 16383), {3800: 16383}),  # a detector that is never filled
        ({700: 1023, 2800: 4095, 11200: 16383, 44800: 65535}, {600: 1023}),  # one dim picture in four exports
        ({1020: 1023, 3000: 4095, 3100: 4095}, {}),  # a second site
    ],
)
def test_training_settles_the_depth_of_files_that_state_none(tmp_path, training, whites):
    study = study_of(tmp_path, films(tmp_path, training))
    spec = read_index(study, tmp_path).inputs["scan"]
    spec = ImageInput(**spec.model_dump(mode="json"))
    for peak, white in (training | whites).items():
        (file,) = films(tmp_path, [peak])
        assert spec.settled("scan", pd.DataFrame({"scan": [str(file)]})) == spec
        assert white_of(spec, file, peak) == pytest.approx(white, rel=1e-3), peak


def test_a_rerun_surveys_the_files_only_if_one_has_changed(tmp_path, monkeypatch):
    files = films(tmp_path, [4000, 3900])
    study = study_of(tmp_path, files)
    first = read_index(study, tmp_path / "work").inputs
    with monkeypatch.context() as patch:
        patch.setattr("fusionlens.inputs.imaging.survey.decode", pytest.fail)
        assert read_index(study, tmp_path / "work").inputs == first
    shutil.copy(*films(tmp_path, [800]), files[1])
    assert read_index(study, tmp_path / "work").inputs["scan"].bits == 12


def test_a_stated_depth_is_obeyed(tmp_path):
    files = films(tmp_path, [1000, 4000])
    spec = read_index(study_of(tmp_path, files, bits=13), tmp_path).inputs["scan"]
    assert [white_of(spec, *film) for film in zip(files, [1000, 4000], strict=True)] == pytest.approx([8191] * 2, 1e-3)


def test_a_window_is_obeyed_or_refused(tmp_path):
    study = study_of(tmp_path, films(tmp_path, [4000]), window={"center": 4000, "width": 8000}, size=96)
    assert build_cohort(study, tmp_path / "work").pixels["scan"].max() / 65535 == pytest.approx(0.5, abs=1e-3)
    with pytest.raises(InputError, match="window` cannot be obeyed"):
        read_index(study_of(tmp_path, [pillow(SQUARE, tmp_path / "a.png")], window="lung"), tmp_path)
    for wrong, advice in (([40, 400], "centre: 40, width: 400"), ("lungs", "lung,"), ({"centre": 4}, "width")):
        with pytest.raises(InputError, match=advice):
            study_of(tmp_path, [], window=wrong)


def test_trained_models_pad_and_published_studies_and_own_models_crop():
    assert load_study("skin").inputs["photo"].fit == load_study("chestxray14").inputs["xray"].fit == "pad"
    assert load_study("cardiomegaly").inputs["xray"].fit == load_study("breast").inputs["mip"].fit == "crop"
    inputs = {"a": {"kind": "image"}, "b": {"kind": "image", "fit": "pad"}}
    own = Study(name="own", data={"kind": "table"}, inputs=inputs, model={"factory": "a:B", "weights": "b.pt"})
    assert [spec.fit for spec in own.inputs.values()] == ["crop", "pad"]


def test_an_input_of_format_1_reads_as_it_did_wherever_that_was_right(tmp_path):
    settings = {"kind": "image", "size": 96, "channels": 1, "encoder": "small_cnn"}
    records.save(SourceRows(pd.DataFrame(), {"scan": ImageInput(**settings)}, ("a", "b")), tmp_path)
    body = records.verified(tmp_path) | {"inputs": {"scan": settings}}
    records.seal(tmp_path, body)
    record = json.loads((tmp_path / records.RECORD).read_text())
    (tmp_path / records.RECORD).write_text(json.dumps(record | {"format": 1}))
    spec = records.load(SourceRows, tmp_path).inputs["scan"]

    def seen(file):
        return spec.decode(file, np.uint16)[0] / 65535

    centre = PICTURE[:, 16:112] / 255
    film = dicom(tmp_path / "film", deep(PICTURE, 12), 12, WindowCenter=1000, WindowWidth=500)
    np.testing.assert_allclose(seen(film), centre, atol=1e-3)
    np.testing.assert_allclose(seen(pillow(deep(PICTURE, 12) // 6, tmp_path / "dark.png")), centre / 6, atol=1e-3)
    values = deep(PICTURE, 10) - deep(PICTURE, 10).min()
    values += 20
    values[0, :2] = 1200, 0
    np.testing.assert_allclose(
        seen(dicom(tmp_path / "mr", values, 12, Modality="MR", PixelPaddingValue=0)),
        values[:, 16:112] / 1200,
        atol=1e-3,
    )
    for name in ("10.png", "14.png", "int64.npy", "12-in-16-window.dcm", "negative-slope.dcm"):
        WRITERS[name](tmp_path / name, PICTURE)
        np.testing.assert_allclose(seen(tmp_path / name), centre, atol=1e-3)


@pytest.fixture
def copied(tmp_path):
    """A film for each of 31 patients. The last also has copies of two others' films, and the first one of their own."""
    rng = np.random.default_rng(0)
    pictures = [draw_chest(True, rng, (96, 80)) for _ in range(31)]
    files = [pillow(picture, tmp_path / f"{number}.png") for number, picture in enumerate(pictures)]
    files.append(shutil.copy(files[3], tmp_path / "renamed.png"))
    files.append(dicom(tmp_path / "again.dcm", deep(pictures[7], 12), 12))
    files.append(pillow(pictures[0], tmp_path / "own.jpg"))
    return files, [f"p{number}" for number in [*range(31), 30, 30, 0]]


def test_one_picture_under_two_patients_stops_a_run(copied, tmp_path):
    with pytest.raises(InputError, match=r"4 rows share their 'scan' image with another patient.*copies") as error:
        build_cohort(study_of(tmp_path, *copied, size=8), tmp_path / "work")
    assert error.value.rows[["group", "patient"]].values.tolist() == [[1, "p3"], [1, "p30"], [2, "p7"], [2, "p30"]]
    assert "p3" not in str(error.value)
    assert len(build_cohort(study_of(tmp_path, *copied), tmp_path / "work", labelled=False)) == 34


def test_copies_can_be_dropped_or_kept(copied, tmp_path):
    files, patients = copied
    files, patients = [*files, files[5], None], [*patients, "same path", "no image"]
    cohort = build_cohort(study_of(tmp_path, files, patients, copies="drop"), tmp_path / "work")
    assert cohort.table["patient"].tolist() == [*patients[:31], "p0", "no image"]
    assert (cohort.flow[-1].removed, cohort.flow[-1].left, cohort.flow[-1].patients) == (3, 33, 2)
    own_copy = cohort.pixels["scan"][cohort.table["scan"][31]]
    np.testing.assert_allclose(own_copy / 65535, brightness(files[33]), atol=1e-6)
    assert len(build_cohort(study_of(tmp_path, files, patients, copies="keep"), tmp_path / "work")) == 36


def test_a_folder_is_not_called_missing(tmp_path):
    (tmp_path / "series").mkdir()
    with pytest.raises(InputError, match="name a folder"):
        build_cohort(study_of(tmp_path, ["series"]), tmp_path / "work")
