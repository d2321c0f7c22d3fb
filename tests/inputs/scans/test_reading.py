"""A scan gives one input, however it was exported; or a message that names the cause."""

import os
import tarfile
from itertools import islice
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from fusionlens.errors import InputError
from fusionlens.inputs.volume import VolumeInput
from fusionlens.simulation.stand_ins.mri_files import AXIAL, SAGITTAL, Grid, multi_frame, save_nifti, series
from tests.inputs.scans.exports import body, ct_slices, in_every_order, ispy_as_nifti, nifti_of, saved

GRID = Grid((20, 40, 32), (5, 2.5, 3.125), centre=(30, -200, 70))
TURNED = tuple(Rotation.from_euler("xyz", [20, -15, 30], degrees=True).as_matrix()[:2].ravel())
SETTINGS = {"kind": "volume", "slices": 25, "size": 25, "spacing": 4, "plane": "axial"}


def read(path, **settings):
    return VolumeInput(**SETTINGS | settings).decode(path, np.uint16)[0] / 65535


def settled(paths, **settings):
    return VolumeInput(kind="volume", **settings).settled("scan", pd.DataFrame({"scan": list(map(str, paths))}))


@pytest.mark.parametrize(
    "grid",
    [
        GRID,
        Grid((25, 40, 50), (4, 2.5, 2), SAGITTAL),
        Grid((20, 40, 40), (5, 2.5, 2.5), (-1, 0, 0, 0, 1, 0)),
        Grid((34, 40, 40), (3, 2.5, 2.5), TURNED),
    ],
)
def test_a_spot_lands_where_it_lies_in_the_patient(tmp_path, grid):
    folder = saved(ct_slices(body(grid), grid), tmp_path)
    # The spot is 20 mm to the left, 10 to the front and 15 to the head.
    for plane, place in {"axial": (15, -10, 20), "sagittal": (20, -15, -10), "coronal": (-10, -15, 20)}.items():
        spot = read(folder, plane=plane, window={"centre": 200, "width": 400})
        assert 4 * (np.array(ndimage.center_of_mass(spot)) - 12) == pytest.approx(place, abs=0.8)
        assert spot.sum() * 4**3 == pytest.approx((body(grid) > 0).sum() * np.prod(grid.spacing), rel=0.02)


def test_a_tilted_gantry_and_two_spacings_keep_the_shape(tmp_path):
    fine = Grid((50, 40, 40), (2, 2.5, 2.5))
    shifts = 0.3 * (fine.corners[:, 2:] * [0, 1, 0])
    points = fine.points() + shifts[:, None, None]
    slices = ct_slices(np.where(np.linalg.norm(points - (20, -10, 15), axis=-1) < 10, 400.0, -10), fine)
    for one, corner in zip(slices, fine.corners + shifts, strict=True):
        one.ImagePositionPatient = [f"{number:.3f}" for number in corner]
    spot = read(saved(slices[:29] + slices[29::2], tmp_path), window={"centre": 200, "width": 400})
    assert 4 * (np.array(ndimage.center_of_mass(spot)) - 12) == pytest.approx((15, -10, 20), abs=0.8)


@pytest.mark.parametrize("orientation", [AXIAL, TURNED])
def test_dicom_and_nifti_in_all_48_orders_give_the_same_input(tmp_path, orientation):
    grid = Grid(GRID.shape, GRID.spacing, orientation)
    values = body(grid) + np.random.default_rng(0).integers(20, size=grid.shape)
    expected = read(saved(ct_slices(values, grid), tmp_path / "dicom"))
    assert expected[12, 12, 12] == pytest.approx(0.505, abs=0.005)  # water, from -1,000 to 1,000
    for image in in_every_order(nifti_of(values, grid)):
        nibabel.save(image, tmp_path / "scan.nii")
        assert np.abs(read(tmp_path / "scan.nii") - expected).max() < 2e-4


def test_the_real_series_gives_the_same_input_as_nifti(tmp_path):
    """The benchmark `volumes` tries all 48 orders."""
    if "FUSIONLENS_TEST_DATA" not in os.environ:
        pytest.skip("needs FUSIONLENS_TEST_DATA")
    with tarfile.open(Path(os.environ["FUSIONLENS_TEST_DATA"], "ispy1_breast_dce/ISPY1_1002.tar.gz")) as archive:
        archive.extractall(tmp_path / "exam", filter="data")
    with pytest.raises(InputError, match="there are 2 series"):
        read(tmp_path / "exam")
    spec = settled([tmp_path / "exam"], series="dynamic", phase=2, size=32, slices=8)
    assert (spec.plane, spec.window, spec.spacing) == ("sagittal", "range", (15, 6.25, 6.25))
    expected = spec.decode(tmp_path / "exam", np.uint16).astype(int)

    for image in islice(in_every_order(ispy_as_nifti(tmp_path / "exam")), 0, None, 13):
        nibabel.save(image, tmp_path / "scan.nii")
        again = spec.model_copy(update={"phase": None}).decode(tmp_path / "scan.nii", np.uint16)
        assert np.abs(again - expected).max() <= 1


def test_mr_has_its_own_range_in_every_form_and_a_phase_must_be_chosen(tmp_path):
    phases = np.stack([body(GRID, spot=(20 * side, 0, 0)) + 1000 for side in (1, -1)])
    forms = [
        saved(series(phases, GRID, "exam", "dyn"), tmp_path / "series"),
        saved([multi_frame(3 * phases, GRID, "exam", "dyn", np.random.default_rng(0))], tmp_path / "enhanced"),
        tmp_path / "all.nii.gz",
    ]
    save_nifti(phases / 7, GRID, forms[2])
    nibabel.save(nifti_of(phases[1], GRID), tmp_path / "second.nii")
    for path in (*forms, next(forms[1].iterdir())):
        with pytest.raises(InputError, match="2 phases; choose one with `phase`"):
            read(path)
        assert read(path, phase=2) == pytest.approx(read(tmp_path / "second.nii"), abs=1e-4)
    with pytest.raises(InputError, match="has only 2"):
        read(forms[2], phase=3)


def test_localisers_reformats_repeated_exports_and_other_files_are_passed_over(tmp_path):
    values = body(GRID)
    expected = read(saved(ct_slices(values, GRID), tmp_path / "clean"))
    twice = ct_slices(values, GRID)[3:6]
    for one in twice:
        one.SOPInstanceUID = pydicom.uid.generate_uid()
    folder = saved([*ct_slices(values, GRID), *twice], tmp_path / "exam")
    saved(ct_slices(values, GRID)[:5], folder / "copy")
    saved(ct_slices(-values, GRID, "plan", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), folder / "plan")
    saved(ct_slices(-values, GRID, "mpr", ImageType=["DERIVED", "SECONDARY"]), folder / "mpr")
    (folder / "readme.txt").write_text("exported")
    assert np.array_equal(read(folder), expected)

    saved(ct_slices(values / 2, GRID, "late"), folder / "late")
    with pytest.raises(InputError, match="2 series; choose one by its description with `series`"):
        read(folder)
    assert np.array_equal(read(folder, series="^CHEST"), expected)


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (lambda slices: slices[:7] + slices[8:], {}, "slices of the series are missing"),
        (lambda slices: slices[:1] + slices[2:], {}, "slices of the series are missing"),
        (lambda slices: slices[:4] + slices[5:6] + slices[7:], {}, "slices of the series are missing"),
        (lambda slices: slices[:1], {}, "no series has 3 or more"),
        (lambda slices: [], {}, "holds no NIfTI file, and no DICOM slice"),
        (lambda slices: slices, {"series": "liver"}, "no series fits"),
        (lambda slices: slices, {"window": "range"}, "it is CT"),
        (lambda _: series(body(GRID)[None] + 1000, GRID, "exam", "t1"), {"window": "lung"}, "no CT in Hounsfield"),
        (lambda _: ct_slices(body(GRID), GRID, "Topogram 0.6"), {}, "only a localiser"),
        (
            lambda _: list(series(np.stack([body(GRID) + 1000, body(GRID) + 1100]), GRID, "e", "t1"))[1:],
            {},
            "more slices",
        ),
    ],
)
def test_what_is_not_one_whole_volume_is_refused_with_its_cause(tmp_path, change, settings, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(change(ct_slices(body(GRID), GRID)), tmp_path), **settings)


def test_bad_files_are_refused_with_their_cause(tmp_path):
    image = nifti_of(body(GRID), GRID)
    (tmp_path / "short.nii").write_bytes(image.to_bytes()[:2000])
    (tmp_path / "scan.nrrd").write_text("NRRD0004")
    nibabel.save(nibabel.Nifti1Image(body(GRID), None), tmp_path / "unplaced.nii")
    causes = {"short.nii": "damaged", "scan.nrrd": "an NRRD", "unplaced.nii": "which way", "none": "does not exist"}
    for name, cause in (causes | {"": "2 NIfTI files"}).items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)


def test_training_settles_a_grid_that_most_volumes_fit_on(tmp_path):
    for number, slices in enumerate([20] * 10 + [60]):
        grid = Grid((slices, 40, 32), (5, 2.5, 2.5), SAGITTAL)
        image = nifti_of(body(grid), grid)
        if number % 2:
            image = nibabel.Nifti1Image(image.dataobj, image.affine * [[0.001], [0.001], [0.001], [1]])
            image.header.set_xyzt_units("meter")
        nibabel.save(image, tmp_path / f"{number}.nii")
    spec = settled(tmp_path.iterdir(), slices=10, size=20)
    assert (spec.plane, spec.window, spec.spacing) == ("sagittal", "ct", (10, 5, 5))
    assert spec.settled("scan", pd.DataFrame({"scan": []})) == spec
