"""Exams of a known body: a mass that enhances by 200 in the left breast and one by 90 in the right."""

import errno
import os
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from pydicom import uid
from pydicom.pixels import get_decoder

import fusionlens as fl
from fusionlens.simulation.stand_ins.breast import LAYOUTS, write_exam
from fusionlens.simulation.stand_ins.mri_files import AXIAL, SAGITTAL, Grid, multi_frame, save, save_nifti, series
from fusionlens.sources.breast.cache import stored_mips
from fusionlens.storage.fingerprints import code_version

GRID = Grid((5, 16, 32), (10, 10, 10))
BOTH = {"left": 200, "right": 90}
TIMES = ("101000", "101200", "101400")


def body(grid=GRID):
    """The second post-contrast phase enhances twice as much. One spot darkens, which unsigned numbers would wrap."""
    points, uptake = grid.points(), np.zeros(grid.shape)
    for centre, gain in (((85, -35, 10), 200), ((-75, 25, -10), 90), ((45, 45, 0), -20)):
        uptake += gain * (np.linalg.norm(points - centre, axis=-1) < 16)
    return (500 + np.multiply.outer([0, 1, 2], uptake)).astype(np.uint16)


def maxima(path, **options):
    return {mip.side: mip.max_intensity for mip in fl.sources.breast_mips(path, **options)}


def one_series(phases=None, grid=GRID, name="dyn", **tags):
    return list(series(body(grid) if phases is None else phases, grid, "exam", name, **tags))


def separate(names, times=(None,) * 3, **tags):
    """A series for each phase that has a name."""
    slices = []
    for at, name in enumerate(names):
        if name is not None:
            own = one_series(body()[at : at + 1], name=f"{at}", AcquisitionTime=times[at], **tags)
            for dataset in own:
                dataset.SeriesDescription = name
            slices += own
    return slices


def renumbered(slices, numbers):
    for dataset, number in zip(slices, numbers, strict=True):
        dataset.InstanceNumber = int(number)
    return slices


def shuffled(slices):
    return renumbered(slices, np.random.default_rng(0).permutation(len(slices)))


def decoy(name, **tags):
    return one_series(body()[:1] // 3, name=name, AcquisitionTime="100000", **tags)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_plain_subtraction(tmp_path, layout):
    phases = body() + np.random.default_rng(0).integers(9, size=body().shape, dtype=np.uint16)
    write_exam(
        phases, GRID, layout, path := tmp_path / ("e.nii.gz" if layout == "nifti" else "e"), np.random.default_rng(0)
    )
    expected = (phases[1].astype(float) - phases[0]).max(axis=0)
    left, right = fl.sources.breast_mips(path)
    np.testing.assert_array_equal(left.projection, expected[:, 16:])
    np.testing.assert_array_equal(right.projection, expected[:, :16])
    assert (left.side, left.image.shape, left.image.dtype) == ("left", (224, 224), np.float32)
    assert 0 <= left.image.min() < 0.99 < left.image.max() <= 1


READABLE = {
    "trigger time": lambda: shuffled(one_series(TriggerTime=lambda phase: 60_000 * phase)),
    "acquisition time": lambda: shuffled(one_series(AcquisitionTime=TIMES.__getitem__)),
    "across midnight": lambda: shuffled(one_series(AcquisitionTime=("235900", "000100", "000300").__getitem__)),
    "numbered slice by slice": lambda: renumbered(one_series(), np.arange(15).reshape(5, 3).T.ravel()),
    "duke passes": lambda: separate(["ax dyn pre", "AX DYN 1ST PASS", "ax dyn 2nd pass"]) + decoy("ax t1"),
    "duke prefixes": lambda: separate(["ax dynamic", "Ph1/ax dynamic", "Ph2/ax dynamic"]) + decoy("ax t1"),
    "duke variant": lambda: separate(["ax 3d pre", "1st ax dyn", "2nd ax dyn"]) + decoy("ax t1 fs"),
    "mask": lambda: separate(["dyn mask", "dyn", "dyn"], TIMES),
    "times alone": lambda: separate(["fl3d"] * 3, TIMES) + decoy("fl3d_nonFS"),
    "names that say nothing": lambda: separate(["a", "b", "c"], TIMES) + decoy("Ax T1 FSE"),
    "a late series": lambda: one_series(AcquisitionTime=("090000", "090200", "090400").__getitem__) + decoy("late"),
    "pre apart": lambda: separate(["t1 pre"], TIMES) + one_series(body()[1:], name="post", AcquisitionTime="110000"),
    "pre apart, by name": lambda: separate(["t1 pre"]) + one_series(body()[1:]),
    "non-fat-saturated": lambda: one_series(name="fl3d", ScanOptions="FS") + decoy("other"),
    "scanner's subtraction": lambda: one_series() + one_series(name="dyn 2", ImageType=["DERIVED", "SECONDARY"]),
    "diffusion": lambda: one_series(name="a") + one_series(name="b", RepetitionTime=6000, EchoTime=70),
    "dixon": lambda: [
        dataset
        for scale, kind in ((1, "WATER"), (2, "FAT"), (3, "IN_PHASE"))
        for dataset in one_series(body() * scale, name=f"dyn {scale}", ImageType=["DERIVED", "PRIMARY", "DIXON", kind])
    ],
    "contrast tag on every phase": lambda: one_series(ContrastBolusAgent="Gd"),
}


@pytest.mark.parametrize("case", READABLE)
def test_the_dynamic_series_is_found_and_ordered(tmp_path, case):
    save(READABLE[case](), tmp_path)
    (tmp_path / "LICENSE").write_text("not DICOM")
    assert maxima(tmp_path) == BOTH
    assert maxima(tmp_path, post=2) == {"left": 400, "right": 180}


def without(slices, *places):
    return [dataset for at, dataset in enumerate(slices) if at not in places]


SET_ASIDE = {
    "no tag tells": lambda: shuffled(one_series(TriggerTime=0, AcquisitionTime="000000")),
    "neither times nor names": lambda: separate(["dyn"] * 3),
    "time tags contradict": lambda: one_series(TriggerTime=lambda p: 9 - p, AcquisitionTime=TIMES.__getitem__),
    "contradict their times": lambda: separate(["post 1", "pre", "post 2"], TIMES),
    "later one is the darker": lambda: one_series(body()[::-1]),
    "same picture": lambda: one_series(body()[[0, 0]]),
    "slices of the dynamic series are missing": lambda: without(one_series(), 7),
    "dynamic series are missing": lambda: without(one_series(), 2, 7, 12),
    "do not have the same slices": lambda: without(separate(["dyn"] * 3, TIMES), 7),
    "pre-contrast phase is missing": lambda: separate([None, "Ph1/dyn", "Ph2/dyn"], TIMES) + decoy("ax t1"),
    "post-contrast phase 1 is missing": lambda: separate(["dyn", None, "Ph2/dyn"], TIMES),
    "an early phase": lambda: one_series(TemporalPositionIdentifier=lambda phase: phase + 2),
    "may be the pre-contrast one": lambda: one_series() + decoy("t1 fs"),
    "another series may be": lambda: separate(["nativ", "KM", "KM"], TIMES),
    "no dynamic series": lambda: separate(["dyn pre"]),
    "more than one dynamic series": lambda: one_series() + one_series(name="dyn fast", FlipAngle=25),
    "more than one exam": lambda: one_series() + list(series(body(), GRID, "a year later", "dyn")),
    "where in the patient": lambda: one_series(ImagePositionPatient=None),
    "no MR images": lambda: one_series(Modality="CT"),
}


@pytest.mark.parametrize("reason", SET_ASIDE)
def test_what_is_ambiguous_or_incomplete_is_never_guessed(tmp_path, reason):
    save(SET_ASIDE[reason](), tmp_path)
    with pytest.raises(ValueError, match=reason):
        maxima(tmp_path)


def test_the_series_can_be_named(tmp_path):
    save(one_series() + one_series(body() * 2, name="dyn fast", FlipAngle=25), tmp_path)
    assert maxima(tmp_path, series="^DYN$") == BOTH


@pytest.mark.parametrize("kept", [0, 140, 600, -40])
def test_a_damaged_file_is_never_skipped(tmp_path, kept):
    save(slices := one_series(), tmp_path)
    file = tmp_path / f"{slices[7].SOPInstanceUID[-12:]}.dcm"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(ValueError, match="damaged"):
        maxima(tmp_path)


def test_a_series_that_was_copied_counts_once(tmp_path):
    save(one_series(), tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "a copy")
    assert maxima(tmp_path) == BOTH


@pytest.mark.parametrize(
    "orientation", [(-1, 0, 0, 0, -1, 0), (-1, 0, 0, 0, 1, 0), (0, 1, 0, 1, 0, 0), (0, -1, 0, 1, 0, 0)]
)
@pytest.mark.parametrize("nifti", [False, True])
def test_the_picture_is_the_same_however_an_axial_exam_is_stored(tmp_path, orientation, nifti):
    grid = Grid(GRID.shape if orientation[0] else (5, 32, 16), GRID.spacing, orientation)
    save(one_series(), tmp_path / "plain")
    if nifti:
        save_nifti(body(grid), grid, tmp_path / "turned" / "dce.nii")
    else:
        save(one_series(grid=grid), tmp_path / "turned")
    for plain, turned in zip(*(fl.sources.breast_mips(tmp_path / name) for name in ("plain", "turned")), strict=True):
        np.testing.assert_array_equal(plain.image, turned.image)


COS, SIN = np.cos(0.2), np.sin(0.2)


@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        (Grid((32, 8, 16), (10, 10, 10), SAGITTAL), BOTH),
        (Grid((10, 8, 16), (10, 10, 10), SAGITTAL, (-80, 0, 0)), {"right": 90}),
        (Grid((10, 8, 16), (10, 10, 10), (0, -1, 0, 0, 0, -1), (80, 0, 0)), {"left": 200}),
        (Grid((10, 8, 16), (10, 10, 10), (SIN, COS, 0, 0, 0, -1), (80, 0, 0)), {"left": 200}),
        (Grid((8, 16, 32), (10, 10, 10), (COS, 0, SIN, 0, 1, 0)), BOTH),
        (Grid((16, 8, 32), (10, 10, 10), (1, 0, 0, 0, 0, -1)), BOTH),
        (Grid((5, 16, 16), (10, 10, 10), AXIAL, (-90, 0, 0)), {"right": 90}),
    ],
)
def test_the_side_comes_from_the_geometry(tmp_path, grid, expected):
    save(shuffled(one_series(grid=grid, TriggerTime=float)), tmp_path)
    assert maxima(tmp_path) == expected


def test_sagittal_slabs_of_each_breast(tmp_path):
    left, right = (Grid((10, 8, 16), (10, 10, 10), SAGITTAL, (x, 0, 0)) for x in (80, -80))
    for folder, names in (("two series", ("dyn L", "dyn R")), ("one series", ("dyn", "dyn"))):
        for grid, name in zip((left, right), names, strict=True):
            save(one_series(grid=grid, name=name, TriggerTime=float), tmp_path / folder / str(grid.centre[0]))
        assert maxima(tmp_path / folder) == BOTH
    save(one_series(grid=left, Laterality="R"), tmp_path / "wrong")
    with pytest.raises(ValueError, match="contradicts their geometry"):
        maxima(tmp_path / "wrong")


def test_clipping_shape_and_the_front_of_the_field(tmp_path):
    grid = Grid((3, 40, 40), (5, 4, 2), AXIAL, (90, 0, 0))
    ramp = np.broadcast_to(np.arange(1600).reshape(40, 40), (3, 40, 40)).copy()
    ramp[:, -1, -1] = 60_000
    save(one_series(np.stack([0 * ramp, ramp]), grid), tmp_path)
    (mip,) = fl.sources.breast_mips(tmp_path, size=80)
    assert mip.max_intensity == 60_000
    assert mip.image[38:42, 38:42].mean() == pytest.approx(799.5 / np.percentile(ramp[0], 99.5), abs=0.002)
    assert not mip.image[:, :20].any()  # rows are 4 mm apart and columns 2 mm, so the field is half as wide as deep
    assert maxima(tmp_path, front=0.5) == {"left": 799}


def test_each_slice_is_rescaled_before_subtracting(tmp_path):
    slices = one_series()
    for at, dataset in enumerate(slices):
        dataset.RescaleSlope, dataset.RescaleIntercept = 1 / (1 + at % 2), -at
        dataset.PixelData = ((dataset.pixel_array + at) * (1 + at % 2)).tobytes()
    save(slices, tmp_path)
    assert maxima(tmp_path) == BOTH


def test_philips_series_are_brought_to_one_scale(tmp_path):
    slices = separate(["pre", "post"], Manufacturer="Philips Medical Systems")
    for at, dataset in enumerate(slices):
        dataset.PixelData = (dataset.pixel_array * (1 + at // 5)).tobytes()
        dataset.add_new(0x2005100E, "UN", struct.pack("<f", 0.25 * (1 + at // 5)))
    save(slices, tmp_path)
    assert maxima(tmp_path) == BOTH


def test_multi_frame_files_by_time_with_their_own_rescale(tmp_path):
    for phase in range(3):
        dataset = multi_frame(body()[phase : phase + 1] * 2, GRID, "exam", "dyn", np.random.default_rng(phase))
        dataset.SOPInstanceUID = f"1.2.{phase}"
        (scale := type(dataset)()).RescaleSlope = 0.5
        for frame in dataset.PerFrameFunctionalGroupsSequence:
            frame.FrameContentSequence[0].FrameAcquisitionDateTime = f"20200101{TIMES[phase]}.25"
            frame.PixelValueTransformationSequence = [scale]
        save([dataset], tmp_path)
    assert maxima(tmp_path) == BOTH


@pytest.mark.parametrize(
    "syntax", [uid.JPEGLosslessSV1, uid.RLELossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
)
def test_transfer_syntaxes(tmp_path, syntax, jpeg_lossless):
    slices = one_series()
    for dataset in slices:
        if syntax == uid.JPEGLosslessSV1:
            jpeg_lossless(dataset)
        elif syntax.is_compressed:
            dataset.compress(syntax, generate_instance_uid=False)
        dataset.file_meta.TransferSyntaxUID = syntax
    save(slices, tmp_path)
    assert maxima(tmp_path) == BOTH


@pytest.mark.parametrize("names", [("pre", "post_1", "post_2"), ("B_001_0000", "B_001_0001", "B_001_0002"), "abc"])
def test_a_nifti_file_for_each_phase(tmp_path, names):
    for name, volume in zip([*names, "tumour_mask"], [*body(), body()[0]], strict=True):
        save_nifti(volume, GRID, tmp_path / f"{name}.nii.gz")
    if names == "abc":
        with pytest.raises(ValueError, match="ambiguous"):
            maxima(tmp_path)
    else:
        assert maxima(tmp_path) == BOTH


@pytest.mark.parametrize(
    "grid",
    [
        Grid((12, 20, 16), (9, 8, 8), SAGITTAL, (80, 0, 0)),
        Grid((32, 10, 16), (10, 9, 9), SAGITTAL),  # both breasts, so more slices than rows
        Grid((24, 16, 16), (10, 10, 10), (SIN, COS, 0, 0, 0, -1)),
        Grid((10, 12, 16), (10, 10, 10), SAGITTAL, (-80, 0, 0)),
        Grid((14, 12, 32), (10, 10, 10)),
        Grid((16, 8, 32), (8, 10, 10), (1, 0, 0, 0, 0, -1)),
    ],
)
def test_a_converted_exam_is_projected_in_its_own_plane_whatever_the_order_of_its_axes(tmp_path, grid):
    save(one_series(grid=grid), tmp_path / "dicom")
    for name, volume in zip(("pre", "post_1"), body(grid), strict=False):
        save_nifti(volume, grid, tmp_path / "nifti" / f"{name}.nii.gz", reordered=True)
    for plain, converted in zip(*(fl.sources.breast_mips(tmp_path / name) for name in ("dicom", "nifti")), strict=True):
        assert (converted.side, converted.plane, converted.slices) == (plain.side, plain.plane, plain.slices)
        np.testing.assert_allclose(converted.image, plain.image, atol=1e-5)


def test_the_real_exam(real_data, tmp_path):
    with tarfile.open(real_data / "ispy1_breast_dce/ISPY1_1002.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (mip,) = fl.sources.breast_mips(tmp_path)
    assert (mip.side, mip.plane, mip.slices, mip.max_intensity) == ("right", "sagittal", 60, 168)
    assert np.percentile(mip.projection, 99.5) == 105
    assert mip.image[115:130, 105:120].mean() > 0.9  # the tumour


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_a_fault_of_the_files_sets_an_exam_aside_and_only_until_it_is_mended(tmp_path, monkeypatch, layout):
    exam = tmp_path / ("exam.nii.gz" if layout == "nifti" else "exam")
    write_exam(body(), GRID, layout, exam, np.random.default_rng(0))

    def outcome(error=None):
        def failing_open(path, *arguments, **options):
            raise OSError(error, os.strerror(error), str(path))

        with monkeypatch.context() as patch:
            if error:
                patch.setattr(Path, "open", failing_open)
            return stored_mips([str(exam)], tmp_path / "mips", {"size": 8})[str(exam)]

    code_version("sources", "inputs/imaging", "inputs/scans")  # read before files fail to open
    assert "no permission" in outcome(errno.EACCES)
    with pytest.raises(OSError, match="Too many open files") as raised:
        outcome(errno.EMFILE)
    assert raised.value.filename is None
    assert set(outcome()) == {"left", "right"}


def test_an_exam_is_read_once_its_decoder_is_there(tmp_path, monkeypatch, jpeg_lossless):
    slices = one_series()
    for one in slices:
        jpeg_lossless(one)
    save(slices, exam := tmp_path / "exam")
    with monkeypatch.context() as patch:
        patch.setattr(type(get_decoder(uid.JPEGLosslessSV1)), "is_available", False)
        assert "needs a decoder" in stored_mips([str(exam)], tmp_path / "mips", {"size": 8})[str(exam)]
    assert set(stored_mips([str(exam)], tmp_path / "mips", {"size": 8})[str(exam)]) == {"left", "right"}
