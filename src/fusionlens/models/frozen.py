"""The features of frozen backbones, computed once for each image."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from fusionlens.errors import InputError
from fusionlens.inputs.imaging.backbones import Backbone, build_backbone
from fusionlens.models.devices import device_for, exact_convolutions, seeded
from fusionlens.progress import progress
from fusionlens.storage.records import Weights
from fusionlens.study import ImageInput, Input


@dataclass(frozen=True)
class FrozenFeatures:
    values: dict[str, np.ndarray] = field(default_factory=dict)  # by input: (images, features), in the order of pixels
    weights: dict[str, Weights] = field(default_factory=dict)  # by input: the backbone that made them


def encode_frozen(
    pixels: dict[str, np.ndarray],
    inputs: dict[str, Input],
    *,
    weights: dict[str, Weights] | None = None,
    accelerator: str = "auto",
    cache: Path | None = None,
) -> FrozenFeatures:
    """Run each frozen backbone over its images, with its published weights unless `weights` are given.

    With a `cache` folder, only images that the same weights have not seen before are run, also after an interruption.
    """
    frozen = FrozenFeatures()
    for name, spec in inputs.items():
        if isinstance(spec, ImageInput) and spec.frozen:
            with seeded(0):
                backbone = build_backbone(spec, pretrained=spec.pretrained and weights is None)
            if weights is not None:
                backbone.load_state_dict(weights[name])
            frozen.weights[name] = Weights(backbone.state_dict())
            device = device_for(accelerator)
            frozen.values[name] = (
                _cached_features(backbone, pixels[name], device, name, cache)
                if cache
                else backbone_features(backbone, pixels[name], device, name)
            )
    return frozen


def images_at_once(size: int, device: torch.device) -> int:
    """On a CPU, a batch whose activations stay in the cache is several times faster than a large one."""
    return max(1, (8 if device.type == "cpu" else 128) * 224**2 // size**2)


def backbone_features(backbone: Backbone, pixels: np.ndarray, device: torch.device, name: str = "images") -> np.ndarray:
    """The features of every image: (images, features)."""
    values = np.empty((len(pixels), backbone.features), np.float32)
    for rows, features in _run(backbone, pixels, np.arange(len(pixels)), device, name):
        values[rows] = features
    return values


def _run(
    backbone: Backbone, pixels: np.ndarray, rows: np.ndarray, device: torch.device, name: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    backbone.to(device).eval()
    size = images_at_once(pixels.shape[-1], device)
    for start in progress(range(0, len(rows), size), f"Encoding {name}"):
        batch = rows[start : start + size]
        with torch.inference_mode(), exact_convolutions():
            features = backbone(torch.from_numpy(pixels[batch]).to(device)).cpu().numpy()
        yield batch, features


def _cached_features(
    backbone: Backbone, pixels: np.ndarray, device: torch.device, name: str, cache: Path
) -> np.ndarray:
    weights = sha256(b"".join(tensor.cpu().numpy().tobytes() for tensor in backbone.state_dict().values()))
    keys = [sha256(image.tobytes()).digest() for image in pixels]
    values, new = np.empty((len(pixels), backbone.features), np.float32), []
    cache.mkdir(parents=True, exist_ok=True)
    file = cache / f"{weights.hexdigest()[:16]}.sqlite"
    with FileLock(file.with_suffix(".lock")), closing(sqlite3.connect(file)) as store:
        try:
            store.execute("create table if not exists features (image blob primary key, value blob)")
            for row, key in enumerate(keys):
                if found := store.execute("select value from features where image = ?", [key]).fetchone():
                    values[row] = np.frombuffer(found[0], np.float32)
                else:
                    new.append(row)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{file} cannot be used ({error}). Delete it to have it made again.") from error
        for count, (rows, features) in enumerate(_run(backbone, pixels, np.array(new, int), device, name), 1):
            values[rows] = features
            store.executemany("replace into features values (?, ?)", [(keys[at], values[at].tobytes()) for at in rows])
            if count % 100 == 0:
                store.commit()
        store.commit()
    return values
