"""An ONNX file: a table's model as skl2onnx and onnxmltools write it, or a network of images and numbers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.head.network import Output
from fusionlens.head.outputs import plain_prediction
from fusionlens.models.files.onnx_cut import Cut, Tensors, branch_ends, gives
from fusionlens.models.files.onnx_graph import Graph, attributes
from fusionlens.models.files.runner import Port, Runner, Values
from fusionlens.study.own_model import ModelFile

_ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")
_LEVELS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats")
_LABELS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_TAKE_NAN = ("Imputer", "IsNaN", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_RESHAPE = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_KEEP_ROWS = ("CDist", "Scan", "TopK")  # how neighbours and kernels are written
_FIRST_TAG = 7_000_000  # whole in float32, and no category's code
_ROUNDING = 1e-3  # by which a sum over trees in float32 may pass 0 or 1


class OnnxRunner(Runner):
    """Runs on the CPU, with ONNX Runtime."""

    title = "an ONNX file"

    def __init__(self, content: bytes, settings: ModelFile) -> None:
        import onnx

        self._graph = graph = Graph(onnx.load_model_from_string(content))
        self._types = {name: _type_of(value, settings.file) for name, value in graph.inputs.items()}
        self._shapes = {name: _shape_of(value) for name, value in graph.inputs.items()}
        self._batch = next((shape[0] for shape in self._shapes.values() if shape and shape[0]), None)
        self._settings = settings
        self.ports = [self._port(name) for name in graph.inputs]
        levels: dict[str, dict[int, list[Any]]] = {port.name: {} for port in self.ports}
        for name, position, known in self._levels_by_port():
            levels[name][position] = known
        self.ports = [replace(port, levels=levels[port.name]) for port in self.ports]
        self.labels = _labels(graph)
        is_classical = any(opset.domain == "ai.onnx.ml" for opset in graph.model.opset_import)
        for node in graph.nodes:
            if attributes(node, "support_vectors") or (is_classical and node.op_type in _KEEP_ROWS):
                self.holds_patients = "training rows, as neighbours or support vectors"

    @staticmethod
    def recognises(start: bytes, file: Path) -> bool:
        return start.startswith(b"\x08")  # the tag of a model's first field

    @staticmethod
    def parts(file: Path) -> list[Path]:
        import onnx

        weights = onnx.load(file, "protobuf", load_external_data=False).graph.initializer
        places = {entry.value for tensor in weights for entry in tensor.external_data if entry.key == "location"}
        return [file, *(file.parent / place for place in sorted(places))]

    @staticmethod
    def read(file: Path) -> bytes:
        import onnx

        return onnx.load(file, "protobuf").SerializeToString()

    def extras(self) -> set[str]:
        return {"onnx"}

    def prepare(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self._row_shapes = {name: self._row_shape(name, shape) for name, shape in shapes.items()}
        self._images = [port.name for port in self.ports if port.shape]
        examples = [self._example(rows) for rows in ([self._batch] if self._batch else [3, 4])]
        self.select, tensor, values = self._prediction(examples[0])
        self.output = self._evident_output(tensor, values)
        # A converted classifier of two classes writes its raw score twice, once negated. The score is the log-odds.
        self._is_mirrored = len(self.labels) == values.shape[1] == 2 and np.allclose(values.sum(1), 0, atol=1e-6)

        check = self._example(2 * (self._batch or 2) + 1)
        whole = Cut(self._graph, tensor, {image: [image] for image in self._images}, examples)
        self._cut = whole
        if self._images:
            cut = Cut(self._graph, tensor, branch_ends(self._graph, tensor, self._images, examples), examples)
            if gives(lambda: cut.rest(self._encoded(cut, check)), whole.rest(self._encoded(whole, check))):
                self._cut = cut
        self._cut = self._cut.with_any_batch(self._encoded(self._cut, check))

    def features(self, port: str, images: np.ndarray) -> np.ndarray:
        if images.shape[1:] != self._row_shapes[port]:  # channels last
            images = np.moveaxis(images, 1, -1)
        return self._cut.features(port, self._typed(port, images))

    def run(self, values: Values) -> np.ndarray:
        tensors = {name: values[name] for name in self._images}
        for port in self.ports:
            if not port.shape:
                table = np.column_stack([self._with_own_gap(port, *pair) for pair in enumerate(values[port.name])])
                tensors[port.name] = self._typed(port.name, table).reshape(len(table), *self._row_shapes[port.name])
        out = self._cut.rest(tensors).astype(np.float64)
        if self.output == "probabilities" and np.abs(out - 0.5).max() < 0.5 + _ROUNDING:
            return out.clip(0, 1)
        return out[:, 1:] if self._is_mirrored and self._settings.target is None else out

    def _port(self, name: str) -> Port:
        row = self._shapes[name][1:]
        if len(row) in (3, 4):
            return Port(name, shape=row)
        if sum(size != 1 for size in row) > 1:
            raise InputError(
                f"{self._settings.file} takes {name!r} in the shape {self._shapes[name]}. A study can give it rows "
                "of columns, images of three axes, or volumes of four."
            )
        readers = [node for node in self._graph.nodes if name in self._graph.sources_of(node)]
        return Port(
            name,
            width=None if None in row or not self._shapes[name] else max(filter(None, row), default=1),
            holds="text" if self._types[name].kind == "O" else "numbers",
            may_take_nan=self._types[name].kind == "O" or any(node.op_type in _TAKE_NAN for node in readers),
        )

    def _row_shape(self, name: str, given: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one row of the model's input `name`, to which the study gives rows of the shape `given`."""
        declared = self._shapes[name][1:]
        if len(given) == 1:
            return tuple(size or given[0] for size in declared) if self._shapes[name] else given
        for shape in (given, (*given[1:], given[0])) if len(given) == len(declared) else ():
            if all(size in (None, actual) for size, actual in zip(declared, shape, strict=True)):
                return shape
        raise InputError(
            f"{self._settings.file} takes {name!r} in the shape {declared}, but the study's images have the shape "
            f"{given}. Set that input's `channels` and `size`."
        )

    def _typed(self, name: str, values: np.ndarray) -> np.ndarray:
        if self._types[name].kind in "biu":
            values = values.astype(np.float64)
            if np.isnan(values).any():
                raise ValueError(f"{name!r} takes whole numbers, and no NaN")
            values = np.rint(values)
        return values.astype(self._types[name])

    @staticmethod
    def _with_own_gap(port: Port, position: int, column: np.ndarray) -> np.ndarray:
        """Text has no NaN. The converters write it as "nan" where it is a category, and else expect empty text."""
        if port.holds != "text":
            return column
        return np.where(pd.isna(column), "nan" if "nan" in port.levels.get(position, ()) else "", column)

    def _example(self, rows: int) -> Tensors:
        """Made-up rows that the model takes."""
        rng = np.random.default_rng(rows)
        tensors = {}
        for port in self.ports:
            shape = (rows, *self._row_shapes[port.name])
            if port.holds == "text":
                values = np.full(shape, "", object)
            else:
                values = rng.random(shape) * (255 if port.shape and self._types[port.name] == np.uint8 else 1)
            for position, levels in port.levels.items():
                values.reshape(rows, -1)[:, position] = np.resize(np.array(levels, values.dtype), rows)
            tensors[port.name] = self._typed(port.name, values)
        return tensors

    def _encoded(self, cut: Cut, tensors: Tensors) -> Tensors:
        return {**tensors, **{image: cut.features(image, tensors[image]) for image in self._images}}

    def _prediction(self, example: Tensors) -> tuple[str, str, np.ndarray]:
        """The name of the output that is the prediction, the tensor behind it, and its values for `example`."""
        tensors = {}
        for output in self._graph.model.graph.output:
            node = self._graph.producers.get(output.name)
            while node is not None and node.op_type == "Identity":
                node = self._graph.producers.get(node.input[0])
            # A ZipMap turns the probabilities into a dictionary for each row.
            tensors[output.name] = node.input[0] if node is not None and node.op_type == "ZipMap" else output.name
        results = self._graph.session(self._types, list(tensors.values()))(example)
        outputs = {
            name: values
            for name, values in zip(tensors, results, strict=True)
            if isinstance(values, np.ndarray) and values.dtype.kind == "f"
        }
        if not outputs:
            raise InputError(f"{self._settings.file} gives no probabilities or scores. Export it with them.")
        rows = len(next(iter(example.values())))
        name = self._settings.select or plain_prediction(outputs, rows, self._settings.target)
        if name not in outputs and name.isdigit() and int(name) < len(tensors):
            name = list(tensors)[int(name)]
        if name not in outputs:
            raise InputError(f"`model.select` is {name!r}, but the outputs of numbers are: {', '.join(outputs)}.")
        return name, tensors[name], outputs[name].reshape(rows, -1)

    def _evident_output(self, tensor: str, values: np.ndarray) -> Output | None:
        node = self._graph.producers.get(tensor)
        while node is not None and node.op_type in _RESHAPE:
            node = self._graph.producers.get(node.input[0])
        if node is not None and node.op_type in ("Sigmoid", "Softmax"):
            return "probabilities"
        add_up = values.min() > -_ROUNDING and np.allclose(values.sum(1), 1, atol=_ROUNDING)
        return "probabilities" if self.labels and add_up else None

    def _levels_by_port(self) -> Iterator[tuple[str, int, list[Any]]]:
        """Each port and column that reaches an encoder unchanged, with the categories that the encoder knows.

        Every column is given a value of its own, and the graph is run as far as the encoder.
        """
        tags: dict[Any, tuple[str, int]] = {}
        tensors = {}
        for port in self.ports:
            if port.width and not port.shape:
                numbers = _FIRST_TAG + len(tags) + np.arange(port.width)
                row = numbers.astype(str) if port.holds == "text" else numbers
                tags |= {tag: (port.name, position) for position, tag in enumerate(row.tolist())}
                shape = (self._batch or 1, *self._row_shape(port.name, (port.width,)))
                tensors[port.name] = np.resize(row, shape).astype(self._types[port.name])
        for node in self._graph.nodes:
            levels = attributes(node, *_LEVELS) if node.op_type in _ENCODERS else []
            if len(levels) < 2 and node.op_type != "OneHotEncoder":  # an imputer looks up the one value that it fills
                continue
            arriving: list[Any] = []
            with suppress(Exception):  # an earlier step took no such value, so this one gets no column unchanged
                arriving = self._graph.session(self._types, node.input[:1])(tensors)[0].ravel().tolist()
            for tag in tags.keys() & arriving:
                yield *tags[tag], levels


def _type_of(value: Any, file: Path) -> np.dtype:
    from onnx.helper import tensor_dtype_to_np_dtype

    if not value.type.HasField("tensor_type"):
        raise InputError(f"{file} takes {value.name!r} as a map or a sequence. Export it with tensors for inputs.")
    return np.dtype(tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def _shape_of(value: Any) -> tuple[int | None, ...]:
    """The declared shape, rows first, with None where any size will do."""
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


def _labels(graph: Graph) -> tuple[Any, ...]:
    """The classes, from the last step that names them: an ensemble's members only count theirs from 0."""
    from onnx.numpy_helper import to_array

    weights = {tensor.name: tensor for tensor in graph.model.graph.initializer}
    for node in reversed(graph.nodes):
        if labels := attributes(node, *_LABELS):
            return tuple(labels)
        if node.op_type == "ArrayFeatureExtractor" and "classes" in node.input[0] and node.input[0] in weights:
            return tuple(to_array(weights[node.input[0]]).ravel().tolist())
    return ()
