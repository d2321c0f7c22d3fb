"""The features of frozen encoders, computed once for each file."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from fusionlens.errors import InputError
from fusionlens.inputs import FileKind, Input, file_inputs
from fusionlens.inputs.file_groups import Arrays, FileGroups, grouped_as, per_file
from fusionlens.models.devices import device_for, exact_convolutions, seeded
from fusionlens.models.encoded import Views
from fusionlens.models.stages import Tap, encoder_stage
from fusionlens.progress import progress
from fusionlens.storage.mapped import each_row, take_rows
from fusionlens.storage.records import Weights

_BATCHES_A_COMMIT = 100


@dataclass(frozen=True)
class FrozenFeatures:
    values: dict[str, np.ndarray] = field(default_factory=dict)  # by input: (files, features), in the order of pixels
    weights: dict[str, Weights] = field(default_factory=dict)  # by input: the encoder that made them
    stages: Views = field(default_factory=dict)  # as `values`, from a middle stage of each encoder


def encode_frozen(
    pixels: Mapping[str, Arrays],
    inputs: dict[str, Input],
    *,
    weights: dict[str, Weights] | None = None,
    accelerator: str = "auto",
    cache: Path | None = None,
    networks: Mapping[str, torch.nn.Module] | None = None,
) -> FrozenFeatures:
    """Run each frozen encoder over its input's arrays, with its published weights unless `weights` are given.

    With a `cache` folder, only arrays that the same weights have not seen before are run, also after an interruption.
    `networks` are encoders that are built and loaded already.
    """
    frozen = FrozenFeatures()
    for name, spec in file_inputs(inputs).items():
        if not spec.frozen:
            continue
        network = (networks or {}).get(name)
        if network is None:
            network = frozen_network(spec, None if weights is None else weights[name])
        frozen.weights[name] = Weights(network.state_dict())
        device = device_for(accelerator)
        encoder = FrozenEncoder(network, device, spec.batch_size(device), name)
        arrays = per_file(pixels[name])
        features, stages = encoder.run(arrays, cache if frozen.weights[name] else None)
        plain = spec.plain_features(arrays)
        values = grouped_as(pixels[name], features if plain is None else np.hstack([features, plain]))
        frozen.values[name] = values.means() if isinstance(values, FileGroups) else values
        frozen.stages[name] = {stage: grouped_as(pixels[name], middle) for stage, middle in stages.items()}
    return frozen


def frozen_network(spec: FileKind, weights: Weights | None) -> torch.nn.Module:
    """An input's encoder, with its published weights unless `weights` are given."""
    with seeded(0):
        network = spec.build_encoder(pretrained=spec.pretrained and weights is None)
        if weights is not None:
            network.load_state_dict(weights)
    return network


@dataclass(frozen=True)
class FrozenEncoder:
    """An input kind's encoder, run in batches and never trained."""

    network: Any  # as from `FileKind.build_encoder`
    device: torch.device
    batch_size: int
    name: str = "images"  # for the progress bar

    def features(self, arrays: np.ndarray) -> np.ndarray:
        """The features of every array: (arrays, features)."""
        return self.run(arrays)[0]

    def run(self, arrays: np.ndarray, cache: Path | None = None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The features of every array, and those of the middle stage under its name, if the encoder has one.

        Args:
            cache: a folder that remembers both, by the digests of the weights and of each array.
        """
        self.network.to(self.device).eval()
        stage, width = encoder_stage(self.network, arrays.shape[1:]) if len(arrays) else (None, 0)
        tap = Tap(self.network, stage)
        values = np.empty((len(arrays), self.network.features + width), np.float32)
        if cache is None:
            for rows, features in self._batches(arrays, np.arange(len(arrays)), tap):
                values[rows] = features
        else:
            self._fill_with_cache(values, arrays, tap, cache)
        last, middle = np.hsplit(values, [self.network.features])
        return np.ascontiguousarray(last), {str(stage): np.ascontiguousarray(middle)} if stage else {}

    def _fill_with_cache(self, values: np.ndarray, arrays: np.ndarray, tap: Tap, cache: Path) -> None:
        weights = sha256(b"".join(tensor.cpu().numpy().tobytes() for tensor in self.network.state_dict().values()))
        keys = [
            sha256(array.encode() if isinstance(array, str) else array.tobytes()).digest() for array in each_row(arrays)
        ]
        cache.mkdir(parents=True, exist_ok=True)
        file = cache / f"{weights.hexdigest()[:16]}.sqlite"
        with FileLock(file.with_suffix(".lock")), closing(sqlite3.connect(file)) as store:
            try:
                new_rows = _read_stored(store, keys, values)
            except sqlite3.DatabaseError as error:
                raise InputError(f"{file} cannot be used ({error}). Delete it to have it made again.") from error
            for count, (rows, features) in enumerate(self._batches(arrays, new_rows, tap), 1):
                values[rows] = features
                entries = [(keys[row], values[row].tobytes()) for row in rows]
                store.executemany("replace into features values (?, ?)", entries)
                if count % _BATCHES_A_COMMIT == 0:
                    store.commit()
            store.commit()

    def _batches(self, arrays: np.ndarray, rows: np.ndarray, tap: Tap) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs of `rows`, each with its last features and then those of the `tap`."""
        for start in progress(range(0, len(rows), self.batch_size), f"Encoding {self.name}"):
            batch = rows[start : start + self.batch_size]
            with torch.inference_mode(), exact_convolutions(), tap.attached():
                taken = take_rows(arrays, batch)
                given = taken if arrays.dtype == object else torch.from_numpy(taken).to(self.device)
                features = self.network(given).cpu().numpy()
                middle = tap.take(len(batch))
            yield batch, features if middle is None else np.hstack([features, middle])


def _read_stored(store: sqlite3.Connection, keys: list[bytes], values: np.ndarray) -> np.ndarray:
    """Fill the rows of `values` whose key is stored, and give the positions of the others."""
    store.execute("create table if not exists features (image blob primary key, value blob)")
    new_rows = []
    for row, key in enumerate(keys):
        entry = store.execute("select value from features where image = ?", [key]).fetchone()
        if entry is None or len(entry[0]) != values[row].nbytes:  # as when it was stored without a middle stage
            new_rows.append(row)
        else:
            values[row] = np.frombuffer(entry[0], np.float32)
    return np.array(new_rows, int)
