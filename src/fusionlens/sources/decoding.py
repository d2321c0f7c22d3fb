"""Decode the files of a source's rows once, into arrays on disk."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from fusionlens.cohort import Cohort, DecodedInputs, SourceRows, assemble
from fusionlens.errors import InputError
from fusionlens.inputs import FileKind, file_inputs, path_inputs
from fusionlens.inputs.file_groups import Arrays, FileGroups
from fusionlens.progress import progress
from fusionlens.storage.atomic import atomic_write
from fusionlens.storage.fingerprints import listing

_FILES_A_BATCH = 16
_BATCHES_A_ROUND = 64
_BYTES_A_ROUND = 2**26  # of decoded arrays: large ones, such as volumes, come in smaller rounds


def decoded_cohort(rows: SourceRows, folder: Path, splits: pd.Series | None = None) -> Cohort:
    """The cohort of `rows`, with their files decoded into `folder`, which must outlive it.

    A file that cannot be read raises if the rows have labels. Otherwise it is absent, and its row's problem says why.
    """
    return assemble(rows, decode_inputs(rows, folder, strict="label" in rows.table), splits)


def decode_inputs(rows: SourceRows, folder: Path, *, strict: bool = True) -> DecodedInputs:
    """The files of every input of `rows` that has some, decoded and mapped from .npy files in `folder`.

    A file that cannot be read raises if `strict`. Otherwise it is absent, and its row's problem says why.
    Only if `strict` are the files searched for copies.
    """
    table = rows.table.reset_index(drop=True)
    specs = file_inputs(rows.inputs)
    if strict:  # before any decoding, which can take hours
        for name in path_inputs(specs).keys() - rows.arrays.keys():
            _require_files(table, name, specs[name])

    pixels: dict[str, Arrays] = {}
    originals = {}
    positions = pd.DataFrame(index=table.index)
    problems = pd.Series("", table.index, dtype="str")
    for number, (name, spec) in enumerate(specs.items()):
        if name in rows.arrays:
            pixels[name] = rows.arrays[name]
            positions[name] = table[name].fillna(-1).astype(int)
            continue
        if spec.in_table:
            positions[name], values = pd.factorize(table[name])
            pixels[name] = spec.stacked(list(values))
            if strict and spec.copies != "keep":
                originals[name] = np.arange(len(values))
            continue
        named = spec.files_of(table[name])
        places, paths = pd.factorize(named)
        file = folder / f"images-{number}.npy"
        failures = {}
        for place, cause in _write(list(paths), spec, file, name):
            failures[place] = f"{'One' if spec.several else 'The'} {spec.noun} of {name!r} cannot be read: {cause}."
            if strict:
                message = f"One {spec.noun} of input {name!r} cannot be read: {cause}."
                raise InputError(message, _with_ids(named[places == place], table))
        causes = pd.Series(places, named.index).map(failures).groupby(level=0).first().reindex(table.index)
        pixels[name] = arrays = np.load(file, mmap_mode="c")
        if strict and spec.copies != "keep":
            originals[name] = spec.originals(list(paths), arrays)
        by_row = pd.Series(places, named.index)
        if spec.several:
            pixels[name], by_row = _grouped(arrays, by_row)
        positions[name] = by_row.reindex(table.index, fill_value=-1).where(causes.isna(), -1)
        problems = (problems + " " + causes.astype(object).fillna("").astype("str")).str.strip()
    return DecodedInputs(pixels, positions, () if strict else tuple(problems), originals)


def decoding_key(rows: SourceRows) -> list[object]:
    """All that `decode_inputs` depends on. Another label, encoder or seed need not decode the files again."""
    wanted: list[object] = [len(rows.table)]
    for name, spec in file_inputs(rows.inputs).items():
        cells = rows.table[name]
        if name in rows.arrays:
            content = sha256(rows.arrays[name].ravel().data).hexdigest()
        elif spec.in_table:
            cells, content = pd.util.hash_pandas_object(cells, index=False), ""
        else:
            content = listing(spec.files_read(cells))
        wanted.append([name, spec.shape_of_values(), spec.copies == "keep", cells.tolist(), content])
    return wanted


@contextmanager
def growing_array(file: Path, shape: tuple[int, ...], dtype: type[np.generic]) -> Iterator[BinaryIO]:
    """A .npy file to write rows to in order. Unlike a memory map, this keeps the memory in use flat."""
    with atomic_write(file) as partial, partial.open("wb") as stream:
        needed = np.prod(shape) * np.dtype(dtype).itemsize
        free = shutil.disk_usage(partial).free
        if needed > free:
            raise InputError(f"The images need {needed / 1e9:.1f} GB; {file.parent} has {free / 1e9:.1f} GB free.")
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        yield stream


def _grouped(arrays: np.ndarray, places: pd.Series) -> tuple[FileGroups, pd.Series]:
    """The distinct groups of the files at `places`, which are indexed by row, and each of those rows' group.

    A group's files are in the order of their checksums, so that their names and their order in a cell have no say.
    """
    checksums = [crc32(array.data) for array in arrays]
    by_row = defaultdict(list)
    for row, place in sorted(places.items(), key=lambda entry: checksums[entry[1]]):
        by_row[row].append(place)
    groups: dict[tuple[int, ...], int] = {}
    positions = {row: groups.setdefault(tuple(files), len(groups)) for row, files in by_row.items()}
    members = np.fromiter(chain.from_iterable(groups), np.int64)
    return FileGroups(arrays, members, np.cumsum([0, *map(len, groups)])), pd.Series(positions, dtype=np.int64)


def _with_ids(paths: pd.Series, table: pd.DataFrame) -> pd.DataFrame:
    """The `paths`, which are indexed by the rows of `table`, beside those rows' ids."""
    return table.loc[paths.index, ["id"]].assign(**{str(paths.name): paths.to_numpy()})


def _require_files(table: pd.DataFrame, name: str, spec: FileKind) -> None:
    noun = spec.noun
    named = _with_ids(spec.files_of(table[name]), table)
    lacking = named[~spec.exist(named[name])]
    folders = lacking[[os.path.isdir(path) for path in lacking[name]]] if len(lacking) else lacking  # noqa: PTH112
    if len(folders):
        which = f"{len(folders):,} of the {len(named):,} paths of {name!r}"
        cause = f"{which} name a folder, such as a series of slices, and not one {noun} file."
        raise InputError(f"{cause} {spec.on_folders}".strip(), folders)
    if len(lacking):
        advice = f" Check `inputs.{name}.path` and `source`." if len(lacking) == len(named) else ""
        if spec.on_several_files and lacking[name].str.contains("*", regex=False).all() and not spec.several:
            advice = f" A `*` within a path may fit several files. {spec.on_several_files}."
        which = f"{len(lacking):,} of the {len(named):,} {noun}s of {name!r}"
        raise InputError(f"{which} do not exist, or lie in a folder that may not be read.{advice}", lacking)


def _write(paths: list[str], spec: FileKind, file: Path, name: str) -> Iterator[tuple[int, str]]:
    """Fill `file`, yielding the place of each path that cannot be read, and the cause."""
    dtype = spec.stored_type(paths)
    outcomes = progress(_decoded(paths, spec, dtype), f"Reading {name}", len(paths))
    with growing_array(file, (len(paths), *spec.shape), dtype) as stream:
        for place, outcome in enumerate(outcomes):
            if isinstance(outcome, str):
                yield place, outcome
                outcome = np.zeros(spec.shape, dtype)
            if outcome.shape != spec.shape:
                raise ValueError(f"Kind {spec.kind} decoded a file of {name!r} to {outcome.shape}, not {spec.shape}.")
            stream.write(outcome.astype(dtype, copy=False).tobytes())


def _decoded(paths: list[str], spec: FileKind, dtype: type[np.generic]) -> Iterable[np.ndarray | str]:
    """Each path's array, or the reason why it has none."""
    in_a_round = _BYTES_A_ROUND // (np.prod(spec.shape) * np.dtype(dtype).itemsize)
    size = int(np.clip(in_a_round // _BATCHES_A_ROUND, 1, _FILES_A_BATCH))
    count = int(np.clip(in_a_round, 2, _BATCHES_A_ROUND))
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    # A round at a time, so that workers cannot run far ahead of a slow disk, nor on after an error.
    with Parallel(n_jobs=-1, prefer="threads") as parallel:
        for start in range(0, len(batches), count):
            one_round = batches[start : start + count]
            for outcomes in parallel(delayed(_decode_batch)(batch, spec, dtype) for batch in one_round):
                yield from outcomes


def _decode_batch(paths: list[str], spec: FileKind, dtype: type[np.generic]) -> list[np.ndarray | str]:
    outcomes: list[np.ndarray | str] = []
    for path in paths:
        try:
            outcomes.append(spec.decode(Path(path), dtype))
        except InputError as error:
            outcomes.append(str(error))
    return outcomes
