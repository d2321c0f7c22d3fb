"""Store a dataclass as JSON, Parquet, NumPy and safetensors files, and read it back by its type annotations.

Fields may be data frames, arrays, `Weights`, pydantic models, paths, JSON scalars, other such dataclasses, and
tuples, lists, dictionaries or unions of these. No class name is stored, so code can move without breaking what
users stored.
"""

import dataclasses
import json
import shutil
import types
import typing
from pathlib import Path
from typing import Any, TypeVar, Union

import numpy as np
import pandas as pd
from pydantic import BaseModel, TypeAdapter
from safetensors import SafetensorError

from fusionlens.errors import InputError

T = TypeVar("T")

FORMAT = 1
RECORD = "record.json"


class Weights(dict[str, Any]):
    """A PyTorch state dict, stored as one safetensors file."""


def save(value: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    body = _Writer(folder).encode(value, "value")
    (folder / RECORD).write_text(json.dumps({"format": FORMAT, "value": body}, indent=1), encoding="utf-8")


def load(kind: type[T], folder: Path) -> T:
    """Read what `save` wrote. Arrays are mapped from disk, copy-on-write."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format"] > FORMAT:
            raise InputError(
                f"{folder} has format version {record['format']}, but this FusionLens reads up to {FORMAT}. "
                "Upgrade FusionLens."
            )
        return _decode(record["value"], kind, folder)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, SafetensorError) as error:
        raise InputError(f"{folder} is damaged ({type(error).__name__}). Restore it, or delete it.") from error


class _Writer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, 0

    def encode(self, value: Any, field: str) -> Any:
        if isinstance(value, pd.DataFrame):
            value.to_parquet(file := self._file(field, "parquet"))
            return file.name
        if isinstance(value, np.ndarray):
            return self._array(value, self._file(field, "npy"))
        if isinstance(value, Weights):
            from safetensors.torch import save_file

            save_file(
                {key: t.cpu().contiguous().clone() for key, t in value.items()},
                file := self._file(field, "safetensors"),
            )
            return file.name
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        if dataclasses.is_dataclass(value):
            return {f.name: self.encode(getattr(value, f.name), f.name) for f in dataclasses.fields(value)}
        if isinstance(value, dict):
            if all(isinstance(key, str) for key in value):
                return {key: self.encode(item, field) for key, item in value.items()}
            return self.encode(list(value.items()), field)
        if isinstance(value, tuple | list):
            return [self.encode(item, field) for item in value]
        if isinstance(value, Path):
            return str(value)
        return value.item() if isinstance(value, np.generic) else value

    def _array(self, array: np.ndarray, file: Path) -> str:
        mapped = Path(array.filename) if isinstance(array, np.memmap) and array.filename else None
        if mapped and array.flags.c_contiguous and np.load(mapped, mmap_mode="r").shape == array.shape:
            try:  # an image cache is too large to copy
                file.hardlink_to(mapped)
            except OSError:
                shutil.copyfile(mapped, file)
        else:
            np.save(file, array, allow_pickle=False)
        return file.name

    def _file(self, field: str, suffix: str) -> Path:
        self.files += 1
        return self.folder / f"{self.files}-{field}.{suffix}"


def _decode(body: Any, kind: Any, folder: Path) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if body is None or kind is Any:
        return body
    if origin in (Union, types.UnionType):
        options = [option for option in arguments if option is not type(None) and _could_be(body, option)]
        if len(options) == 1:
            return _decode(body, options[0], folder)
    if kind is Weights:
        from safetensors.torch import load_file

        return Weights(load_file(folder / body))
    if kind is pd.DataFrame:
        return _frame(folder / body)
    if np.ndarray in (kind, origin):
        return np.load(folder / body, mmap_mode="c", allow_pickle=False)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind, include_extras=True)
        return kind(**{name: _decode(item, hints[name], folder) for name, item in body.items()})
    if origin is dict:
        pairs = body.items() if isinstance(body, dict) else body
        return {_decode(key, arguments[0], folder): _decode(item, arguments[1], folder) for key, item in pairs}
    if origin in (tuple, list):
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(body)
        return origin(_decode(item, of, folder) for item, of in zip(body, kinds, strict=True))
    return kind(body) if kind in (str, int, float, bool) else TypeAdapter(kind).validate_python(body)


def _could_be(body: Any, kind: Any) -> bool:
    """The dataclasses of a union are told apart by their fields."""
    if not dataclasses.is_dataclass(kind):
        return True
    return isinstance(body, dict) and set(body) <= {field.name for field in dataclasses.fields(kind)}


def _frame(file: Path) -> pd.DataFrame:
    """Parquet gives a column of tuples back as one of arrays."""
    frame = pd.read_parquet(file)
    for column in frame.columns[frame.dtypes == np.dtype(object)]:
        if len(frame) and isinstance(frame[column].iloc[0], np.ndarray):
            frame[column] = frame[column].map(lambda cell: tuple(cell.tolist()))
    return frame
