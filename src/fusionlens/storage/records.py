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
import zlib
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, Union

import numpy as np
import pandas as pd
from pydantic import BaseModel, TypeAdapter

from fusionlens.errors import InputError

T = TypeVar("T")

FORMAT = 1
RECORD = "record.json"
APART = {"apart": True}  # field metadata: the field is a record of its own, in a folder that can be left behind
UNSTORED = {"unstored": True}  # field metadata: the field is not written, and takes its default when read
_CHECKED_BYTES = 2**27


class Weights(dict[str, Any]):
    """A PyTorch state dict, stored as one safetensors file."""


def save(value: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    body = _Writer(folder).encode(value, "value")
    seal(folder, body)


def seal(folder: Path, body: Any = None) -> None:
    """Record the format version and a checksum of each file in `folder`."""
    files = {file.name: _checksum(file) for file in sorted(folder.iterdir()) if file.is_file() and file.name != RECORD}
    record = {"format": FORMAT, "files": files, "checksum": zlib.crc32(json.dumps(body).encode()), "value": body}
    (folder / RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


def load(kind: type[T], folder: Path) -> T:
    """Read what `save` wrote. Arrays are mapped from disk, copy-on-write."""
    return _decode(verified(folder), kind, folder)


def verified(folder: Path) -> Any:
    """The record's body, if `folder` is as it was sealed and in a format that this release reads."""
    name = RECORD
    try:
        record = json.loads((folder / RECORD).read_bytes())
        version = int(record["format"])
        if version <= FORMAT and record["checksum"] != zlib.crc32(json.dumps(record["value"]).encode()):
            raise ValueError
        for name, checksum in record["files"].items() if version <= FORMAT else ():
            if _checksum(folder / name) != checksum:
                raise ValueError
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / name} is damaged or missing. Restore it, or delete its folder to have it made again."
        ) from error
    if version > FORMAT:
        raise InputError(
            f"{folder} has format version {version}, newer than this FusionLens reads ({FORMAT}). Upgrade."
        )
    return record["value"]


def folder_checksum(folder: Path) -> str:
    """A digest of all that a sealed folder holds; empty if there is no such folder."""
    record = folder / RECORD
    return sha256(record.read_bytes()).hexdigest()[:16] if record.is_file() else ""


def _checksum(file: Path) -> str:
    """Of the size and the first `_CHECKED_BYTES`, so that opening a large image cache stays quick."""
    crc = 0
    with file.open("rb") as stream:
        while stream.tell() < _CHECKED_BYTES and (chunk := stream.read(2**20)):
            crc = zlib.crc32(chunk, crc)
    return f"{file.stat().st_size}:{crc:08x}"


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
            body = {}
            for part in dataclasses.fields(value):
                item = getattr(value, part.name)
                if part.metadata == UNSTORED:
                    continue
                if part.metadata != APART:
                    body[part.name] = self.encode(item, part.name)
                elif item is not None:
                    save(item, self.folder / part.name)
            return body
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
        values = {name: _decode(item, hints[name], folder) for name, item in body.items()}
        for part in dataclasses.fields(kind):
            if part.metadata == APART and (part.default is not None or (folder / part.name).exists()):
                values[part.name] = load(hints[part.name], folder / part.name)
        return kind(**values)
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
