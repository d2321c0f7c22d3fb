"""The features of frozen encoders, computed once for each file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from fusionlens.errors import InputError
from fusionlens.inputs import Input, file_inputs
from fusionlens.models.devices import device_for, exact_convolutions, seeded
from fusionlens.progress import progress
from fusionlens.storage.records import Weights

_BATCHES_A_COMMIT = 100


@dataclass(frozen=True)
class FrozenFeatures:
    values: dict[str, np.ndarray] = field(default_factory=dict)  # by input: (files, features), in the order of pixels
    weights: dict[str, Weights] = field(default_factory=dict)  # by input: the encoder that made them


def encode_frozen(
    pixels: dict[str, np.ndarray],
    inputs: dict[str, Input],
    *,
    weights: dict[str, Weights] | None = None,
    accelerator: str = "auto",
    cache: Path | None = None,
) -> FrozenFeatures:
    """Run each frozen encoder over its input's arrays, with its published weights unless `weights` are given.

    With a `cache` folder, only arrays that the same weights have not seen before are run, also after an interruption.
    """
    frozen = FrozenFeatures()
    for name, spec in file_inputs(inputs).items():
        if not spec.frozen:
            continue
        with seeded(0):
            network = spec.build_encoder(pretrained=spec.pretrained and weights is None)
        if weights is not None:
            network.load_state_dict(weights[name])
        frozen.weights[name] = Weights(network.state_dict())
        device = device_for(accelerator)
        encoder = FrozenEncoder(network, device, spec.batch_size(device), name)
        if cache is None:
            frozen.values[name] = encoder.features(pixels[name])
        else:
            frozen.values[name] = encoder.cached_features(pixels[name], cache)
    return frozen


@dataclass(frozen=True)
class FrozenEncoder:
    """An input kind's encoder, run in batches and never trained."""

    network: Any  # as from `FileKind.build_encoder`
    device: torch.device
    batch_size: int
    name: str = "images"  # for the progress bar

    def features(self, arrays: np.ndarray) -> np.ndarray:
        """The features of every array: (arrays, features)."""
        values = np.empty((len(arrays), self.network.features), np.float32)
        for rows, features in self._batches(arrays, np.arange(len(arrays))):
            values[rows] = features
        return values

    def cached_features(self, arrays: np.ndarray, cache: Path) -> np.ndarray:
        """`features`, remembered in the folder `cache` by the digests of the weights and of each array."""
        weights = sha256(b"".join(tensor.cpu().numpy().tobytes() for tensor in self.network.state_dict().values()))
        keys = [sha256(array.tobytes()).digest() for array in arrays]
        values = np.empty((len(arrays), self.network.features), np.float32)
        cache.mkdir(parents=True, exist_ok=True)
        file = cache / f"{weights.hexdigest()[:16]}.sqlite"
        with FileLock(file.with_suffix(".lock")), closing(sqlite3.connect(file)) as store:
            try:
                new_rows = _read_stored(store, keys, values)
            except sqlite3.DatabaseError as error:
                raise InputError(f"{file} cannot be used ({error}). Delete it to have it made again.") from error
            for count, (rows, features) in enumerate(self._batches(arrays, new_rows), 1):
                values[rows] = features
                entries = [(keys[row], values[row].tobytes()) for row in rows]
                store.executemany("replace into features values (?, ?)", entries)
                if count % _BATCHES_A_COMMIT == 0:
                    store.commit()
            store.commit()
        return values

    def _batches(self, arrays: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs of `rows`, each with its features."""
        self.network.to(self.device).eval()
        for start in progress(range(0, len(rows), self.batch_size), f"Encoding {self.name}"):
            batch = rows[start : start + self.batch_size]
            with torch.inference_mode(), exact_convolutions():
                features = self.network(torch.from_numpy(arrays[batch]).to(self.device)).cpu().numpy()
            yield batch, features


def _read_stored(store: sqlite3.Connection, keys: list[bytes], values: np.ndarray) -> np.ndarray:
    """Fill the rows of `values` whose key is stored, and give the positions of the others."""
    store.execute("create table if not exists features (image blob primary key, value blob)")
    new_rows = []
    for row, key in enumerate(keys):
        entry = store.execute("select value from features where image = ?", [key]).fetchone()
        if entry is None:
            new_rows.append(row)
        else:
            values[row] = np.frombuffer(entry[0], np.float32)
    return np.array(new_rows, int)
