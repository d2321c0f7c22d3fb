"""The 28-pixel OrganAMNIST and OrganCMNIST files (Yang et al. 2023), from a folder or a checked download."""

from pathlib import Path

import numpy as np

from fusionlens.errors import InputError
from fusionlens.storage.damage import Fault, reading

AXIAL, CORONAL = "organamnist.npz", "organcmnist.npz"
URL = "https://zenodo.org/records/10519652/files"
CHECKSUMS = {AXIAL: "md5:68e3f8846a6bd62f0c9bf841c0d9eacc", CORONAL: "md5:b9ceb9546e10131b32923c5bbeaea2b1"}
MIN_IMAGES = 250
_PARTS = ("train", "val", "test")


def organ_files(source: Path | None) -> dict[str, Path]:
    """Those of the two files that `source` holds, or is."""
    if source is None:
        return {}
    files = sorted(source.iterdir()) if source.is_dir() else [source]
    return {file.name.lower(): file for file in files if file.name.lower() in CHECKSUMS}


def download(name: str, folder: Path, url: str = URL) -> Path:
    """The file in `folder`, fetched unless a copy with the published checksum is there."""
    import pooch
    from requests import RequestException

    try:
        return Path(pooch.retrieve(f"{url.rstrip('/')}/{name}?download=1", CHECKSUMS[name], fname=name, path=folder))
    except RequestException as error:
        raise InputError(
            f"Could not download {name} from {url} ({type(error).__name__}). "
            "Fetch it by hand, and name its folder as `source`."
        ) from error
    except ValueError as error:
        raise InputError(f"The download of {name} from {url} was discarded: {error}") from error


def read_two_sets(files: list[Path]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two sets of images with their organ classes, from two files or from the halves of one. No image occurs twice."""
    parts = [_read(file) for file in files]
    images = np.concatenate([file_images for file_images, _ in parts])
    organs = np.concatenate([file_organs for _, file_organs in parts])
    first_seen: dict[bytes, int] = {}
    for place, image in enumerate(images):
        first_seen.setdefault(image.tobytes(), place)
    kept = np.array(list(first_seen.values()), int)
    if len(files) == 2:
        first_file_images, _ = parts[0]
        in_second_set = kept >= len(first_file_images)
    else:
        in_second_set = np.arange(len(kept)) % 2 == 1
    sets = [kept[~in_second_set], kept[in_second_set]]
    if (fewest := min(map(len, sets))) < MIN_IMAGES:
        raise InputError(
            f"{files[0].parent} gives only {fewest} distinct images for one image input; {MIN_IMAGES} are needed."
        )
    return [(images[places], organs[places]) for places in sets]


def _read(file: Path) -> tuple[np.ndarray, np.ndarray]:
    def refusal(fault: Fault) -> InputError:
        return InputError(f"{file} is not a whole MedMNIST file." if fault is Fault.DAMAGED else f"{file} {fault}.")

    with reading(refusal), file.open("rb") as stream:
        stored = np.lib.npyio.NpzFile(stream)
        images = np.concatenate([stored[f"{part}_images"] for part in _PARTS])
        organs = np.concatenate([stored[f"{part}_labels"] for part in _PARTS])
    if images.shape[1:] != (28, 28) or images.dtype != np.uint8 or organs.size != len(images):
        raise InputError(
            f"{file} must hold 8-bit grey images of 28 x 28 pixels with one label each, but has "
            f"{images.dtype} images of shape {images.shape} and labels of shape {organs.shape}."
        )
    return images, organs.ravel().astype(np.int64)
