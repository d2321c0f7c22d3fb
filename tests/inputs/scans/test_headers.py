import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest

from fusionlens.inputs.scans.headers import parse, read_headers
from fusionlens.simulation.stand_ins.mri_files import Grid, series


def same_as_pydicom(file):
    (ours,), (theirs,) = read_headers(file), parse(file)
    return {key: value for key, value in ours.items() if key not in ("pixels", "TransferSyntaxUID")} == theirs


@pytest.mark.parametrize("syntax", [pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("undefined", [(), ("sequence",), ("sequence", "item")])
def test_attributes_inside_sequences_are_stepped_over(tmp_path, syntax, undefined):
    dataset, inner, icon = series(np.arange(12).reshape(3, 1, 2, 2), Grid((1, 2, 2), (1, 1, 1)), "exam", "dyn")
    inner.IconImageSequence, dataset.IconImageSequence = [icon], [inner, icon]
    for outer, item in ((dataset, inner), (inner, icon)):
        outer["IconImageSequence"].is_undefined_length = "sequence" in undefined
        item.is_undefined_length_sequence_item = "item" in undefined
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file := tmp_path / "a", enforce_file_format=True)
    assert same_as_pydicom(file)
    offset, length = read_headers(file)[0]["pixels"]
    assert file.read_bytes()[offset : offset + length] == dataset.PixelData


def test_the_mr_files_that_come_with_pydicom():
    files = list(Path(pydicom.__file__).parent.glob("data/test_files/MR_small*.dcm"))
    with warnings.catch_warnings(action="ignore"):
        assert [file.name for file in files if not same_as_pydicom(file)] == []
    assert len(files) > 4
