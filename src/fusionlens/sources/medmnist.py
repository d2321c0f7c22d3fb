"""The 28-pixel OrganAMNIST and OrganCMNIST files (Yang et al. 2023), from a folder or a checked download."""

from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from fusionlens.errors import InputError

AXIAL, CORONAL = "organamnist.npz", "organcmnist.npz"
URL = "https://zenodo.org/records/10519652/files"
CHECKSUMS = {AXIAL: "md5:68e3f8846a6bd62f0c9bf841c0d9eacc", CORONAL: "md5:b9ceb9546e10131b32923c5bbeaea2b1"}
MIN_IMAGES = 250
_PARTS = ("train", "val", "test")


def organ_files(source: Path | None) -> dict[str, Path]:
    """Those of the two files that `source` holds, or is."""
    if source is None:
        return {}
    found = sorted(source.iterdir()) if source.is_dir() else [source]
    return {file.name.lower(): file for file in found if file.name.lower() in CHECKSUMS}


def download(name: str, folder: Path, url: str = URL) -> Path:
    """The file in `folder`, fetched unless a copy with the published checksum is there."""
    import pooch

    try:
        return Path(pooch.retrieve(f"{url.rstrip('/')}/{name}?download=1", CHECKSUMS[name], fname=name, path=folder))
    except OSError as error:
        raise InputError(
            f"Could not download {name} from {url} ({type(error).__name__}). "
            "Fetch it by hand, and name its folder as `source`."
        ) from error
    except ValueError as error:
        raise InputError(f"The download of {name} from {url} was discarded: {error}") from error


def read_two_sets(files: list[Path]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two sets of images with their organ classes, from two files or from the halves of one. No image occurs twice."""
    parts = [_read(file) for file in files]
    images, organs = (np.concatenate(part) for part in zip(*parts, strict=True))
    first_seen: dict[bytes, int] = {}
    for place, image in enumerate(images):
        first_seen.setdefault(image.tobytes(), place)
    kept = np.array(list(first_seen.values()), int)
    second = kept >= len(parts[0][0]) if len(files) == 2 else np.arange(len(kept)) % 2 == 1
    if (fewest := min(second.sum(), (~second).sum())) < MIN_IMAGES:
        raise InputError(
            f"{files[0].parent} gives only {fewest} distinct images for one image input; {MIN_IMAGES} are needed."
        )
    return [(images[chosen], organs[chosen]) for chosen in (kept[~second], kept[second])]


def _read(file: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with file.open("rb") as stream:
            stored = np.lib.npyio.NpzFile(stream)
            images = np.concatenate([stored[f"{part}_images"] for part in _PARTS])
            organs = np.concatenate([stored[f"{part}_labels"] for part in _PARTS])
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"{file} is not a whole MedMNIST file: {error}") from error
    if images.shape[1:] != (28, 28) or images.dtype != np.uint8 or organs.size != len(images):
        raise InputError(
            f"{file} must hold 8-bit grey images of 28 x 28 pixels with one label each, but has "
            f"{images.dtype} images of shape {images.shape} and labels of shape {organs.shape}."
        )
    return images, organs.ravel().astype(np.int64)
