"""`WideHead`: the part of a model behind a cut of any width, asked by whole input."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from fusionlens.errors import InputError
from fusionlens.head.feature_file import FeatureFile
from fusionlens.head.layout import Layout
from fusionlens.head.network import HeadFunction
from fusionlens.head.outputs import Output, check_classes_are_used, labels_for
from fusionlens.head.predictor import DEFAULT_THRESHOLD, InputPredictor, Threshold, chosen_threshold
from fusionlens.head.rows import CheckedSample, as_array, as_features, as_missing
from fusionlens.progress import progress
from fusionlens.stats.operating_point import OperatingSetting

_VALUES_AT_ONCE = 1 << 20  # of features, in one call of the module
_MOST_ROWS_AT_ONCE = 512
_VALUES_IN_CACHE = 1 << 26  # of features, which all patterns are run on before the next are read from disk
_MOST_REMEMBERED = 1 << 24  # logits for one set of rows
_PROBE_ROWS = 32


@dataclass(eq=False)
class _Source:
    """A caller's features, with the logits that one head has given for them so far."""

    head: "WideHead"
    features: FeatureFile
    logits: dict[bytes, np.ndarray] = field(default_factory=dict)  # by pattern of absence; NaN for a row not yet run


class WideHead(InputPredictor):
    """A head that only swaps whole inputs or takes them away. It needs no covariance matrix, and so has no limit.

    `FusionHead` gives one for more than 8,192 columns, and has the same arguments but for those below. Its rows `z`
    are a `FeatureFile` or a matrix, which may be mapped from disk. They are read a batch at a time, and never copied.

    Args:
        train: the training rows' features; or None, if `absent` is given.
        absent: the fusion vector for absent inputs, or a list with a vector for each input. By default the training
            mean, or the commonest category. Shapley values are taken against it.
        for_widths: if inputs differ in width between rows, gives the module for rows with these widths.

    Raises:
        InputError: if the widths do not match the features, or `module` cannot be run on them.

    Example:
        >>> head = WideHead(lambda z: z.mean(1), {"scan": 9999, "age": 1}, absent=np.full(10_000, 2.0))
        >>> head.logits(head.rows(np.zeros((1, 10_000)), missing=["scan", "age"]).z).tolist()
        [[2.0]]
    """

    def __init__(
        self,
        module: Callable[[Any], Any],
        inputs: Mapping[str, int],
        train: Any = None,
        *,
        categorical: Iterable[str] = (),
        output: Output | None = None,
        target: int | None = None,
        threshold: Threshold = DEFAULT_THRESHOLD,
        operating_point: OperatingSetting | None = None,
        absent: Any = None,
        for_widths: Callable[[tuple[int, ...]], Callable[[Any], Any]] | None = None,
    ) -> None:
        self.layout = Layout.of(inputs, categorical, wide=True)
        self.target = target
        self._for_widths = for_widths
        features = None if train is None else self._as_file(train)
        self.absent = self._absent(absent, features)

        probe = np.concatenate(self.absent)[None].repeat(2, 0)
        is_real = features is not None and not for_widths
        if features is not None and is_real:
            probe = np.asarray(features[: min(_PROBE_ROWS, self._rows_at_once)])
        function = for_widths(tuple(map(len, self.absent))) if for_widths else module
        self.network = HeadFunction(function, output, probe, target=target, is_real=is_real)
        self.module = self.network.function
        self.output = self.network.output
        self.classes = max(2, self.network.outputs)
        self.threshold = chosen_threshold(threshold, operating_point, self.classes)

    def __repr__(self) -> str:
        inputs = dict(zip(self.layout.names, self.layout.widths, strict=True))
        return f"WideHead(inputs={inputs}, classes={self.classes}, threshold={self.threshold!r})"

    def rows(self, z: Any, y: Any = None, *, patients: Any = None, missing: Any = None) -> CheckedSample:
        """Check a caller's rows. The checked `z` only says where each row is kept, and which inputs it lacks."""
        places = self._as_places(z)
        absent = as_missing(missing, len(places), self.layout)
        labels = None if y is None else labels_for(as_array(y), self.target)
        rows = CheckedSample.of(self.without(places, absent), labels, patients, absent, self.classes)
        check_classes_are_used(rows.y, self.classes, lambda: self.logits(rows.z))
        return rows

    def without(self, z: np.ndarray, absent: np.ndarray) -> np.ndarray:
        """Checked rows that also lack the inputs marked in `absent`, (inputs,) or (rows, inputs)."""
        lacking = z.copy()
        lacking["absent"] |= absent
        return lacking

    def logits(self, z: np.ndarray) -> np.ndarray:
        """The output for checked rows: (rows, 1 or classes). No row is run twice with the same inputs absent."""
        logits = np.empty((len(z), self.network.outputs))
        groups = defaultdict(list)
        for position, (source, pattern) in enumerate(zip(z["source"], z["absent"], strict=True)):
            groups[source, pattern.tobytes()].append(position)
        for (source, pattern), positions in groups.items():
            logits[positions] = self._remembered(source, pattern, z[positions])
        return logits

    def logits_without(self, z: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """The output with each pattern (patterns, inputs; True is absent) taken away: (patterns, rows, outputs)."""
        logits = np.empty((len(patterns), len(z), self.network.outputs))
        step = max(1, _VALUES_IN_CACHE // self.layout.width)
        for start in range(0, len(z), step):
            part = slice(start, start + step)
            for position, pattern in enumerate(patterns):
                logits[position, part] = self.logits(self.without(z[part], pattern))
        return logits

    def logits_swapped(
        self, z: np.ndarray, shuffles: Iterable[np.ndarray], groups: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """For each shuffle, the output with each input, or each of `groups`, shuffled: (those, rows, outputs)."""
        own = [self._blocks(z, position) for position in range(len(self.absent))]
        for donors in shuffles:
            donated = [[blocks[donor] for donor in donors] for blocks in own]
            logits = []
            for group in np.eye(len(own), dtype=bool) if groups is None else groups:
                swapped = [donated[position] if moves else own[position] for position, moves in enumerate(group)]
                logits.append(self._run(swapped, set(z["source"])))
            yield np.stack(logits)

    def summary(self, z: np.ndarray, name: str, most: int) -> np.ndarray:
        """One input's columns of checked rows, averaged in at most so many runs: (rows, runs)."""
        blocks = self._blocks(z, self.layout.names.index(name))
        runs = min(most, *map(len, blocks))
        means = np.empty((len(z), runs), np.float32)
        for row, (block, source) in enumerate(zip(blocks, z["source"], strict=True)):
            edges = np.arange(runs + 1) * len(block) // runs
            means[row] = np.add.reduceat(block, edges[:-1], dtype=np.float64) / np.diff(edges)
            if row % self._rows_at_once == 0:
                source.features.release()
        return means

    @property
    def _rows_at_once(self) -> int:
        return int(np.clip(_VALUES_AT_ONCE // self.layout.width, 2, _MOST_ROWS_AT_ONCE))

    def _remembered(self, source: _Source, pattern: bytes, z: np.ndarray) -> np.ndarray:
        """The logits of rows that share their source and their pattern of absence."""
        known = source.logits.get(pattern)
        if known is None:
            known = np.full((len(source.features), self.network.outputs), np.nan)
            if known.size * len(source.logits) < _MOST_REMEMBERED:
                source.logits[pattern] = known
        new = z[np.isnan(known[z["row"], 0])]
        places = new["row"]
        if len(new) and all(pattern):  # with nothing left all rows tie, and rounding must not rank them
            new, places = new[:1], slice(None)
        if len(new):
            known[places] = self._run([self._blocks(new, position) for position in range(len(pattern))], {source})
        return known[z["row"]]

    def _blocks(self, z: np.ndarray, position: int) -> list[np.ndarray]:
        """Each row's columns of one input, as views that read nothing yet."""
        blocks = []
        for source, row, is_absent in zip(z["source"], z["row"], z["absent"][:, position], strict=True):
            start, end = source.features.bounds[row, position : position + 2]
            blocks.append(self.absent[position] if is_absent else source.features.values[start:end])
        return blocks

    @torch.no_grad()
    def _run(self, inputs: Sequence[list[np.ndarray]], sources: set[_Source]) -> np.ndarray:
        """The logits of the rows that are made of these blocks, a list for each input."""
        rows = list(zip(*inputs, strict=True))
        by_widths = defaultdict(list)
        for position, blocks in enumerate(rows):
            by_widths[tuple(map(len, blocks))].append(position)
        logits = np.empty((len(rows), self.network.outputs))
        dtype = torch.empty(0, dtype=self.network.dtype).numpy().dtype
        for widths, positions in by_widths.items():
            network = self._network_for(widths)
            for start in progress(range(0, len(positions), self._rows_at_once), "Running the model"):
                batch = positions[start : start + self._rows_at_once]
                z = np.concatenate([block for position in batch for block in rows[position]], dtype=dtype)
                for source in sources:
                    source.features.release()
                logits[batch] = network(torch.from_numpy(z).view(len(batch), -1).to(network.device)).cpu().numpy()
        return logits

    def _network_for(self, widths: tuple[int, ...]) -> HeadFunction:
        if not self._for_widths:
            return self.network
        network = copy(self.network)
        network.function = self._for_widths(widths)
        return network

    def _as_places(self, z: Any) -> np.ndarray:
        """For each row its source, its position there, and the inputs that it lacks."""
        fields = np.dtype([("source", object), ("row", np.int64), ("absent", bool, (len(self.layout.names),))])
        if isinstance(z, np.ndarray) and z.dtype == fields:
            foreign = {source for source in z["source"] if source.head is not self}
            if not foreign:
                return z
            own = {source: _Source(self, source.features) for source in foreign}
            places = z.copy()
            places["source"] = [own.get(source, source) for source in z["source"]]
            return places
        features = self._as_file(z)
        places = np.zeros(len(features), fields)
        places["source"] = _Source(self, features)
        places["row"] = np.arange(len(features))
        return places

    def _as_file(self, z: Any) -> FeatureFile:
        if not isinstance(z, FeatureFile):
            return FeatureFile.of(as_features(z, self.layout), self.layout.widths)
        has_all_inputs = z.widths.shape[1] == len(self.layout.names)
        if not len(z) or not has_all_inputs or not (self._for_widths or (z.widths == self.layout.widths).all()):
            raise InputError(
                f"These features are empty, or not those of this head, whose widths are {self.layout.widths}."
            )
        return z

    def _absent(self, absent: Any, train: FeatureFile | None) -> tuple[np.ndarray, ...]:
        """A vector for each input."""
        layout = self.layout
        if absent is None:
            if train is None:
                raise InputError("A head needs `train`, or else `absent`.")
            is_category = layout.mask(layout.categorical)
            return tuple(train.typical(position, categorical=kind) for position, kind in enumerate(is_category))
        if isinstance(absent, list | tuple) and all(np.ndim(block) == 1 for block in absent):
            if len(absent) != len(layout.names):
                raise InputError(f"`absent` has {len(absent)} vectors, for {len(layout.names)} inputs.")
            return tuple(as_array(block).astype(np.float64) for block in absent)
        vector = np.full(layout.width, absent) if pd.api.types.is_scalar(absent) else as_array(absent)
        vector = as_features(vector.reshape(1, -1), layout)[0].astype(np.float64)
        return tuple(vector[columns] for columns in layout.slices.values())
