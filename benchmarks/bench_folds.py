"""What folds cost: `rcc` on ChestX-ray14 from its images, with five folds and with a single split."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Result
from tests.projects import start

WHAT = "`chestxray14` from images: five folds against a single split"
TARGET = 1.5


def main() -> Iterator[Result]:
    if not (data := os.environ.get("FUSIONLENS_TEST_DATA")):
        yield Result(WHAT, "not run: FUSIONLENS_TEST_DATA is not set", f"{TARGET}x")
        return
    source = Path(data, "nih_cxr14").resolve()
    with_folds = _seconds(source, folds=5)  # first, so that it pays for any cache that is still cold
    single_split = _seconds(source, folds=0)
    ratio = with_folds / single_split
    yield Result(WHAT, f"{ratio:.2f}x ({with_folds:.0f} s against {single_split:.0f} s)", f"{TARGET}x", ratio <= TARGET)


def _seconds(source: Path, folds: int) -> float:
    """In an empty data folder, so that every image is decoded and encoded."""
    with TemporaryDirectory() as folder:
        began = time.perf_counter()
        parameters = f"--params=study=chestxray14,source={source},audit.folds={folds}"
        process = start(Path(folder), "run", "--pipeline=rcc", parameters)
        output = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(output)
        return time.perf_counter() - began
