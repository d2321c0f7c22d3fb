"""Decode a cohort's images once, into arrays on disk."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from fusionlens.cohort import DecodedInputs, SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs.imaging.decoding import JPEG_SUFFIXES, UnreadableImageError, read_image
from fusionlens.inputs.imaging.paths import file_sizes
from fusionlens.progress import progress
from fusionlens.storage.atomic import atomic_write
from fusionlens.storage.fingerprints import listing
from fusionlens.study import ImageInput

_BATCH = 16


def prepare_images(index: SourceRows, folder: Path, *, strict: bool = True) -> DecodedInputs:
    """Every image input of `index`, cropped and resized, mapped from .npy files in `folder`.

    An image that cannot be read raises if `strict`. Otherwise it is absent, and its row's problem says why.
    """
    table = index.table.reset_index(drop=True)
    specs = {name: spec for name, spec in index.inputs.items() if isinstance(spec, ImageInput)}
    if strict:  # before any decoding, which can take hours
        for name in specs.keys() - index.arrays.keys():
            _require_files(table, name)
    pixels, positions = {}, pd.DataFrame(index=table.index)
    problems = pd.Series("", table.index, dtype="str")
    for number, (name, spec) in enumerate(specs.items()):
        if name in index.arrays:
            pixels[name], positions[name] = index.arrays[name], table[name].fillna(-1).astype(int)
            continue
        places, paths = pd.factorize(table[name])
        file, failed = folder / f"images-{number}.npy", {}
        for place, cause in _write(list(paths), spec, file, name):
            failed[place] = f"The image of {name!r} cannot be read: {cause}."
            if strict:
                message = f"An image of input {name!r} cannot be read: {cause}."
                raise InputError(message, table.loc[places == place, ["id", name]])
        causes = pd.Series(places).map(failed)
        pixels[name], positions[name] = np.load(file, mmap_mode="c"), np.where(causes.isna(), places, -1)
        problems = (problems + " " + causes.astype(object).fillna("").astype("str")).str.strip()
    return DecodedInputs(pixels, positions, () if strict else tuple(problems))


def images_wanted(index: SourceRows) -> list[object]:
    """All that `prepare_images` depends on. Another label, encoder or seed need not decode the images again."""
    wanted: list[object] = [len(index.table)]
    for name, spec in index.inputs.items():
        if isinstance(spec, ImageInput):
            cells, made = index.table[name], index.arrays.get(name)
            content = listing(map(Path, cells.dropna())) if made is None else sha256(made.ravel().data).hexdigest()
            wanted.append([name, spec.size, spec.channels, cells.tolist(), content])
    return wanted


@contextmanager
def growing_array(file: Path, shape: tuple[int, ...], dtype: type[np.generic]) -> Iterator[BinaryIO]:
    """A .npy file to write rows to in order. Unlike a memory map, this keeps the memory in use flat."""
    with atomic_write(file) as partial, partial.open("wb") as stream:
        needed, free = np.prod(shape) * np.dtype(dtype).itemsize, shutil.disk_usage(partial).free
        if needed > free:
            raise InputError(f"The images need {needed / 1e9:.1f} GB; {file.parent} has {free / 1e9:.1f} GB free.")
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        yield stream


def _require_files(table: pd.DataFrame, name: str) -> None:
    named = table.loc[table[name].notna(), ["id", name]]
    lacking = named[file_sizes(named[name]) < 0]
    if len(lacking):
        advice = f" Check `inputs.{name}.path` and `source`." if len(lacking) == len(named) else ""
        which = f"{len(lacking):,} of the {len(named):,} images of {name!r}"
        raise InputError(f"{which} do not exist, or lie in a folder that may not be read.{advice}", lacking)


def _write(paths: list[str], spec: ImageInput, file: Path, name: str) -> Iterator[tuple[int, str]]:
    """Fill `file`, yielding the place of each image that cannot be read, and the cause."""
    dtype = np.uint8 if all(path.lower().endswith(JPEG_SUFFIXES) for path in paths) else np.uint16
    shape = (spec.channels, spec.size, spec.size)
    with growing_array(file, (len(paths), *shape), dtype) as stream:
        for place, image in enumerate(progress(_decoded(paths, spec), f"Reading {name}", len(paths))):
            if isinstance(image, str):
                yield place, image
                image = np.zeros(shape, dtype)
            if image.dtype != dtype:
                image = image * np.uint16(257) if dtype == np.uint16 else np.rint(image / 257).astype(np.uint8)
            stream.write(image.tobytes())


def _decoded(paths: list[str], spec: ImageInput) -> Iterable[np.ndarray | str]:
    # A round at a time, so that workers cannot run far ahead of a slow disk, nor on after an error.
    with Parallel(n_jobs=-1, prefer="threads") as parallel:
        for start in range(0, len(paths), 64 * _BATCH):
            starts = range(start, min(start + 64 * _BATCH, len(paths)), _BATCH)
            for batch in parallel(delayed(_read_batch)(paths[at : at + _BATCH], spec) for at in starts):
                yield from batch


def _read_batch(paths: list[str], spec: ImageInput) -> list[np.ndarray | str]:
    images: list[np.ndarray | str] = []
    for path in paths:
        try:
            images.append(read_image(Path(path), spec.size, spec.channels))
        except UnreadableImageError as error:
            images.append(str(error))
    return images
