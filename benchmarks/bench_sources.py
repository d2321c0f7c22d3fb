"""Reading raw files: chest JPEGs, MIMIC's tables at their real size, users' tables, and breast MRI exams."""

import os
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pydicom
from joblib import parallel_config
from PIL import Image

from benchmarks.harness import Result, cost, seconds, speedup
from fusionlens.cohort import assemble
from fusionlens.cohort.splits import assign_splits
from fusionlens.inputs.imaging.decoding import read_image
from fusionlens.inputs.scans.headers import KEYWORDS, PHILIPS_SCALE, read_headers
from fusionlens.simulation.stand_ins import mimic_cxr
from fusionlens.simulation.stand_ins.breast import draw_phases, write_exam
from fusionlens.simulation.stand_ins.chest import draw_chest
from fusionlens.simulation.stand_ins.mri_files import Grid
from fusionlens.sources.breast import breast_mips
from fusionlens.sources.breast.cache import stored_mips
from fusionlens.study import Study
from fusionlens.study.loading import load_study
from fusionlens.workflows.ingest import read_index

REAL_DATA = Path(folder) if (folder := os.environ.get("FUSIONLENS_TEST_DATA")) else None


def main() -> Iterator[Result]:
    for measure in (chest_jpegs, exams, mimic_tables, user_tables):
        with TemporaryDirectory() as scratch:
            yield from measure(Path(scratch))


def chest_jpegs(folder: Path) -> Iterator[Result]:
    """Pictures enlarged to MIMIC-CXR's usual size, with grain so that a file takes about 1.5 MB, as real ones do."""
    import torchxrayvision as xrv

    rng = np.random.default_rng(0)
    if REAL_DATA:
        small = [Image.open(file) for file in sorted((REAL_DATA / "nih_cxr14/images").iterdir())[:6]]
    else:
        small = [Image.fromarray(draw_chest(True, rng, (224, 224))) for _ in range(6)]
    files = [folder / f"{number}.jpg" for number in range(len(small))]
    for picture, file in zip(small, files, strict=True):
        large = np.asarray(picture.resize((2544, 3056), Image.Resampling.BICUBIC)) + rng.normal(0, 2, (3056, 2544))
        Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(file, quality=95)
    crop, resize = xrv.datasets.XRayCenterCrop(), xrv.datasets.XRayResizer(224)

    def theirs() -> np.ndarray:
        return np.stack([resize(crop(xrv.utils.load_image(str(file)))) for file in files])

    def ours() -> np.ndarray:
        return np.stack([(read_image(file, 224, fit="crop") / np.float32(255) * 2 - 1) * 1024 for file in files])

    megabytes = np.mean([file.stat().st_size for file in files]) / 1e6
    what = f"{len(files)} chest JPEGs of 3056 x 2544 ({megabytes:.1f} MB each) to model input, one thread"
    yield speedup(what, seconds(ours, 5), seconds(theirs), "TorchXRayVision", 10)
    apart = np.abs(ours() - theirs()) / 2048
    # TorchXRayVision blends the outermost pixels with a constant.
    largest = f"at most {apart[..., 1:-1, 1:-1].max():.1%} inside the outermost pixels and {apart.max():.1%} in them"
    yield Result("Difference between those pictures", f"mean {apart.mean():.2%} of the range, {largest}")


def exams(folder: Path) -> Iterator[Result]:
    rng, grid = np.random.default_rng(0), Grid((80, 256, 256), (2, 1.3, 1.3))
    write_exam(draw_phases(grid, {"left": True, "right": False}, 1, rng), grid, "series a phase", folder / "drawn", rng)
    named = {"Simulated bilateral exam (320 files with short headers)": folder / "drawn"}
    if REAL_DATA:
        with tarfile.open(REAL_DATA / "ispy1_breast_dce/ISPY1_1002.tar.gz") as archive:
            archive.extractall(folder / "real", filter="data")
        named["Real I-SPY 1 exam (235 files)"] = folder / "real"
    for name, exam in named.items():
        ours, theirs = seconds(lambda exam=exam: breast_mips(exam), 5), seconds(lambda exam=exam: _stack(exam), 5)
        yield speedup(f"{name} to MIPs", ours, theirs, "pydicom's reading and stacking", 2)
        yield _headers(name, sorted(exam.rglob("*.dcm")))
    _, few = cost(_mips_of_copies, folder, 5)
    _, many = cost(_mips_of_copies, folder, 50)
    measured = f"{few * 1000:.0f} MB for 5 exams, {many * 1000:.0f} MB for 50"
    yield Result("Peak memory of one worker making MIPs", measured, "flat", many < 1.25 * few)


def _headers(name: str, files: list[Path]) -> Result:
    """The skimming of headers is kept only while it is twice as fast as pydicom, which here converts no value."""
    tags = [*map(pydicom.tag.Tag, KEYWORDS), PHILIPS_SCALE]
    ours = seconds(lambda: [read_headers(file) for file in files], 5)
    theirs = seconds(lambda: [pydicom.dcmread(file, stop_before_pixels=True, specific_tags=tags) for file in files], 5)
    return speedup(f"{name}: headers", ours, theirs, "pydicom with `specific_tags`", 2)


def _stack(exam: Path) -> np.ndarray:
    datasets = map(pydicom.dcmread, exam.rglob("*.dcm"))
    return np.stack([dataset.pixel_array for dataset in datasets if dataset.Modality == "MR"])


def _mips_of_copies(folder: Path, count: int) -> Callable[[], object]:
    copies = [folder / f"copy-{count}-{number}" for number in range(count)]
    for copy in copies:
        copy.symlink_to(folder / "drawn")

    def work() -> object:
        with parallel_config("sequential"):
            return stored_mips(list(map(str, copies)), folder / "mips", {"size": 224})

    return work


def mimic_tables(folder: Path) -> Iterator[Result]:
    """With a tenth of the images downloaded; every image that the study could use is looked for."""
    sizes = {"patients": 65_379, "studies": 227_835, "images": 377_110, "admissions": 546_028}
    images = mimic_cxr.write_tables(folder, np.random.default_rng(0), **sizes)
    for path in images.loc[images["ViewPosition"] == "PA", "path"][::10]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"never decoded")
    taken, memory = cost(_cohort, load_study("cardiomegaly", {"source": folder}))
    what = "Cohort from MIMIC tables of 377,110 images and 546,028 admissions, gzipped"
    yield Result(what, f"{taken:.1f} s, {memory:.2f} GB", "seconds, under 2 GB", taken < 30 and memory < 2)


def user_tables(folder: Path) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    inputs = {"age": {"kind": "number"}, "weight": {"kind": "number"}, "site": {"kind": "category"}}
    for rows in (100_000, 1_000_000):
        columns = {name: rng.integers(top, size=rows) for name, top in (("patient", rows), ("label", 2), ("age", 99))}
        table = pd.DataFrame(
            {**columns, "weight": rng.normal(75, 9, rows).round(1), "site": rng.choice(["a", "b"], rows)}
        )
        table.to_csv(file := folder / f"{rows}.csv", sep=";", decimal=",", index_label="id")
        taken, memory = cost(_cohort, Study(name="table", source=file, data={"kind": "table"}, inputs=inputs))
        yield Result(f"Cohort from a CSV file of {rows:,} rows and 6 columns", f"{taken:.1f} s, {memory:.2f} GB")


def _cohort(study: Study) -> Callable[[], object]:
    def work() -> object:
        index = read_index(study, Path())
        return assemble(index, None, assign_splits(index.table, study.split, study.seed))

    return work
