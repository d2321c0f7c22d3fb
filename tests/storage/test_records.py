from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from fusionlens.inputs import Input, NumberInput
from fusionlens.storage import records
from fusionlens.storage.fingerprints import listing
from fusionlens.storage.versions import Versions


@dataclass
class Left:
    left: int


@dataclass
class Right:
    right: tuple[float, ...]


@dataclass
class Everything:
    frame: pd.DataFrame
    arrays: dict[tuple[str, ...], np.ndarray]
    weights: records.Weights
    inputs: dict[str, Input]
    either: list[Left | Right | None]
    place: Path
    apart: Left | None = field(default=None, metadata=records.APART)


def test_every_kind_of_field_comes_back(tmp_path):
    value = Everything(
        pd.DataFrame({"missing": [(), ("a", "b")], "x": [np.nan, 1.5]}, index=["p", "q"]),
        {("a", "b"): np.arange(6).reshape(2, 3)},
        records.Weights(w=torch.ones(2, 2, dtype=torch.bfloat16).T),
        {"age": NumberInput(kind="number", unit="years")},
        [Right((1.0, float("inf"))), None, Left(2)],
        Path("some/where"),
        Left(3),
    )
    records.save(value, tmp_path)
    back = records.load(Everything, tmp_path)
    pd.testing.assert_frame_equal(back.frame, value.frame)
    np.testing.assert_array_equal(back.arrays["a", "b"], value.arrays["a", "b"])
    assert torch.equal(back.weights["w"], value.weights["w"])
    assert (back.inputs, back.either, back.place, back.apart) == (value.inputs, value.either, value.place, value.apart)


def test_a_mapped_array_is_linked_but_a_view_of_it_is_written(tmp_path):
    np.save(tmp_path / "cache.npy", np.arange(9).reshape(3, 3))
    mapped = np.load(tmp_path / "cache.npy", mmap_mode="c")
    views = [mapped, mapped[1:], mapped.T, mapped[::-1], mapped[[2, 1, 0]], mapped + 1]
    records.save(views, tmp_path / "stored")
    assert (tmp_path / "cache.npy").stat().st_nlink == 2
    for back, view in zip(records.load(list[np.ndarray], tmp_path / "stored"), views, strict=True):
        np.testing.assert_array_equal(back, view)


def test_a_failed_build_leaves_no_version_but_keeps_its_scratch(tmp_path):
    versions, version = Versions(tmp_path), "0" * 16

    def fails(folder):
        (folder / "half").touch()
        versions.scratch(version).mkdir()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        versions.build(version, fails)
    assert versions.stored() == []
    assert versions.scratch(version).exists()
    assert versions.build(version, lambda folder: (folder / "whole").touch())
    assert not versions.build(version, fails)
    assert [file.name for file in versions.stored()[0].iterdir()] == ["whole"]
    assert not versions.scratch(version).exists()


def test_a_listing_changes_with_any_file_below_a_folder(tmp_path):
    (tmp_path / "deep").mkdir()
    seen = [listing([tmp_path])]
    for text in ("a", "ab"):
        (tmp_path / "deep" / "file").write_text(text)
        seen.append(listing([tmp_path]))
    assert len(set(seen)) == 3
    assert listing([tmp_path]) == seen[-1]


class Measures(dict):
    pass


@dataclass
class Measured:
    units: dict[str, str]
    values: Measures = field(
        metadata=records.typed_by(
            lambda earlier: {key: np.ndarray if unit == "array" else float for key, unit in earlier["units"].items()}
        )
    )


def test_a_dictionary_s_values_are_read_by_the_types_that_earlier_fields_give(tmp_path):
    records.save(Measured({"a": "array", "b": "number"}, Measures(a=np.arange(3), b=2, gone=1)), tmp_path)
    values = records.load(Measured, tmp_path).values
    assert isinstance(values, Measures)
    assert (list(values), values["a"].tolist(), repr(values["b"])) == (["a", "b"], [0, 1, 2], "2.0")
