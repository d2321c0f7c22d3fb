import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fusionlens.cohort import DecodedInputs, SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs import ImageInput
from fusionlens.sources.decoding import decode_inputs
from fusionlens.storage import records


def index(cells, **options):
    table = pd.DataFrame({"id": [f"case{at}" for at in range(len(cells))], "scan": cells})
    return SourceRows(table, {"scan": ImageInput(kind="image", size=8)}, ("a", "b"), **options)


def shades(folder, count, suffix):
    for shade in range(count):
        Image.new("L", (8, 8), shade).save(folder / f"{shade}.{suffix}", quality=100)
    return [str(folder / f"{shade}.{suffix}") for shade in range(count)]


@pytest.mark.parametrize(("suffix", "step"), [("jpg", 1), ("png", 257)])
def test_rows_keep_their_own_image_and_each_file_is_stored_once(tmp_path, suffix, step):
    paths = shades(tmp_path, 70, suffix)
    images = decode_inputs(index([*paths, None, paths[5]]), tmp_path / "out")
    records.save(images, tmp_path / "stored")
    images = records.load(DecodedInputs, tmp_path / "stored")
    assert images.positions["scan"].tolist() == [*range(70), -1, 5]
    assert images.pixels["scan"][:, 0, 3, 3].tolist() == [shade * step for shade in range(70)]


def test_an_unreadable_image_stops_a_strict_run_and_is_otherwise_its_rows_problem(tmp_path):
    paths = shades(tmp_path, 3, "png")
    (tmp_path / "1.png").write_text("damaged")
    with pytest.raises(InputError, match="'scan' cannot be read: the file is damaged") as error:
        decode_inputs(index(paths), tmp_path / "out")
    assert error.value.rows["id"].tolist() == ["case1"]
    assert not list((tmp_path / "out").iterdir())
    images = decode_inputs(index(paths), tmp_path / "out", strict=False)
    assert images.positions["scan"].tolist() == [0, -1, 2]
    assert [bool(problem) for problem in images.problems] == [False, True, False]


def test_no_row_has_an_image(tmp_path):
    images = decode_inputs(index([None, None]), tmp_path, strict=False)
    assert (images.positions["scan"].tolist(), images.pixels["scan"].shape) == ([-1, -1], (0, 1, 8, 8))


def test_arrays_are_passed_on(tmp_path):
    pixels = np.ones((2, 1, 8, 8), np.uint8)
    images = decode_inputs(index([1, np.nan], arrays={"scan": pixels}), tmp_path)
    assert images.pixels["scan"] is pixels
    assert images.positions["scan"].tolist() == [1, -1]
