"""Cut an ONNX graph where each image meets another input, so that each image is encoded only once."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import pairwise
from math import prod
from typing import TypeAlias

import numpy as np

from fusionlens.head.faults import is_machine_fault
from fusionlens.models.files.onnx_graph import Graph, Session, operands

Tensors: TypeAlias = Mapping[str, np.ndarray]

_LAST_LAYERS = ("Gemm", "MatMul", "Conv")


class Cut:
    """A graph in parts: a branch for each image, and the rest.

    Args:
        output: the tensor that is the prediction.
        ends: by image, the tensors in which its branch ends. An image that ends in itself is not cut.
        examples: made-up inputs: one batch if the graph fixes its size, else two batches whose sizes differ by one.
    """

    def __init__(self, graph: Graph, output: str, ends: dict[str, list[str]], examples: Sequence[Tensors]) -> None:
        self.graph, self.output, self.ends = graph, output, ends
        self._example_rows = _rows(examples[0])
        self.batch = self._example_rows if len(examples) == 1 else None
        types = {name: values.dtype for name, values in examples[0].items()}

        # A part cannot ask for the shape of a tensor in another part. It is told, as a linear function of the rows.
        size_names = graph.sizes if any(names != [image] for image, names in ends.items()) else []
        watched = [*size_names, *(name for names in ends.values() for name in names)]
        seen: list[Tensors] = [{}]
        if watched:
            watching = graph.session(types, watched)
            seen = [dict(zip(watched, watching(example), strict=True)) for example in examples]
        self._sizes = {name: (seen[0][name], seen[-1][name] - seen[0][name]) for name in size_names}
        self._examples = seen[0]

        types |= {name: seen[0][name].dtype for name in size_names}
        self._branches = {image: graph.session(types, names) for image, names in ends.items() if names}
        self._rest_types = types | {name: values.dtype for name, values in seen[0].items()}
        self._rest = graph.session(self._rest_types, [output])
        self._rest_batch = self.batch

    def features(self, image: str, pixels: np.ndarray) -> np.ndarray:
        """What an image's branch gives, flattened: (rows, width). An image that is never read has one column of 0."""
        if image not in self._branches:
            return np.zeros((len(pixels), 1), np.float32)

        def run(batch: Tensors) -> np.ndarray:
            tensors = self._run(self._branches[image], batch)
            return np.hstack([tensor.reshape(_rows(batch), -1) for tensor in tensors], dtype=np.float32)

        return in_batches(run, {image: pixels}, self.batch)

    def rest(self, tensors: Tensors) -> np.ndarray:
        """The prediction, from the other inputs and each image's `features`."""
        return in_batches(self._rest_of_batch, tensors, self._rest_batch)

    def with_any_batch(self, example: Tensors) -> "Cut":
        """A cut that runs `rest` on all rows at once, if that gives the same for `example`; else this one."""
        if self.batch is None:
            return self
        freed = copy(self)
        freed._rest_batch = None

        def run() -> np.ndarray:
            freed._rest = self.graph.with_any_batch(self._example_rows).session(self._rest_types, [self.output])
            return freed.rest(example)

        return freed if gives(run, self.rest(example)) else self

    def _rest_of_batch(self, batch: Tensors) -> np.ndarray:
        rows = _rows(batch)
        tensors = dict(batch)
        for image, names in self.ends.items():
            examples = [self._examples[name] for name in names]
            bounds = np.cumsum([0, *(example.size // self._example_rows for example in examples)])
            for name, example, (start, stop) in zip(names, examples, pairwise(bounds), strict=True):
                shape = example.shape if rows == self._example_rows else (rows, *example.shape[1:])
                tensors[name] = batch[image][:, start:stop].astype(example.dtype).reshape(shape)
        (out,) = self._run(self._rest, tensors, rows)
        if rows > 1 and out.shape[:1] != (rows,):
            raise ValueError(f"for {rows} rows the output has shape {out.shape}")
        return out.reshape(rows, -1)

    def _run(self, session: Session, tensors: Tensors, rows: int | None = None) -> list[np.ndarray]:
        more = (rows or _rows(tensors)) - self._example_rows
        sizes = {name: np.asarray(size + more * step) for name, (size, step) in self._sizes.items()}
        return session({**tensors, **sizes})


def branch_ends(graph: Graph, output: str, images: Sequence[str], examples: Sequence[Tensors]) -> dict[str, list[str]]:
    """For each image, the last tensors that depend on it alone and whose first axis is the rows."""
    alone = [name for name in graph.producers if len(graph.sources[name]) == 1 and graph.sources[name] <= set(images)]
    by_row = set(images)
    if alone:
        shapes_of = graph.session({name: values.dtype for name, values in examples[0].items()}, alone, shapes=True)
        by_row |= set(alone)
        for example in examples:
            rows = _rows(example)
            shapes = zip(alone, shapes_of(example), strict=True)
            by_row -= {name for name, shape in shapes if not prod(shape) or (rows > 1 and shape[:1].tolist() != [rows])}
    return {image: _ends(graph, output, image, by_row) for image in images}


def _ends(graph: Graph, output: str, image: str, by_row: set[str]) -> list[str]:
    """Walk back from the output. If it depends on the image alone, the last layer stays behind the cut."""
    needed = {output}
    past_last_layer = graph.sources[output] != {image}
    for node in reversed(graph.nodes):
        made = needed.intersection(node.output)
        is_end = past_last_layer and all(name in by_row and graph.sources[name] == {image} for name in made)
        if made and not is_end and not made <= set(graph.sizes):
            needed = (needed - made) | set(operands(node))
            past_last_layer |= node.op_type in _LAST_LAYERS
    return sorted(name for name in needed if graph.sources.get(name) == {image})


def in_batches(run: Callable[[Tensors], np.ndarray], tensors: Tensors, size: int | None) -> np.ndarray:
    """`run` on batches of exactly `size` rows, the last one filled up with copies; on all at once if that is None."""
    if size is None:
        return run(tensors)
    rows = _rows(tensors)
    parts = []
    for start in range(0, rows, size):
        positions = np.arange(start, start + size).clip(max=rows - 1)
        parts.append(run({name: values[positions] for name, values in tensors.items()}))
    return np.concatenate(parts)[:rows]


def gives(run: Callable[[], np.ndarray], expected: np.ndarray) -> bool:
    """Whether `run` succeeds, with the `expected` result up to rounding."""
    try:
        out = run()
    except Exception as error:  # ONNX Runtime's errors have no common base
        if is_machine_fault(error):
            raise
        return False
    return out.shape == expected.shape and np.allclose(out, expected, 1e-4, 1e-5, equal_nan=True)


def _rows(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))
