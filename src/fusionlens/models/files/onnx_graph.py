"""Run any part of an ONNX graph, and tell what depends on what."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_SIZE_OPERATORS = ("Shape", "Size")


class Graph:
    """An ONNX model, whose nodes are in the order in which they run.

    Attributes:
        inputs: what a caller gives it, by name.
        producers: by tensor, the node that makes it.
        sources: by tensor, the inputs whose values it depends on.
        sizes: the tensors that hold the shape of something that depends on an input.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        weights = {tensor.name for tensor in model.graph.initializer}
        self.inputs = {value.name: value for value in model.graph.input if value.name not in weights}
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.sources: dict[str, frozenset[str]] = {name: frozenset([name]) for name in self.inputs}
        self.sizes: list[str] = []
        for node in self.nodes:
            sources = self.sources_of(node)
            if node.op_type in _SIZE_OPERATORS and sources:
                self.sizes += node.output
                sources = frozenset()
            self.sources |= dict.fromkeys(filter(None, node.output), sources)

    def sources_of(self, node: Any) -> frozenset[str]:
        """The inputs whose values reach `node`."""
        return frozenset().union(*(self.sources.get(name, ()) for name in operands(node)))

    def session(self, given: Mapping[str, np.dtype], wanted: Sequence[str], *, shapes: bool = False) -> "Session":
        """The part of the graph that makes the tensors `wanted`, or only their `shapes`, from those `given`."""
        from onnx import helper

        nodes, needed = self._needed(given, wanted)
        # Copies, so that an output may be an input too.
        outputs = [f"fusionlens/{position}" for position in range(len(wanted))]
        pairs = zip(wanted, outputs, strict=True)
        nodes += [helper.make_node("Shape" if shapes else "Identity", [name], [output]) for name, output in pairs]
        inputs = [name for name in given if name in needed]
        graph = helper.make_graph(
            nodes,
            "part",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(given[name]), None)
                for name in inputs
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [tensor for tensor in self.model.graph.initializer if tensor.name in needed],
        )
        opsets = {opset.domain: opset for opset in self.model.opset_import}
        opsets.setdefault("", helper.make_opsetid("", 13))
        part = helper.make_model(
            graph,
            opset_imports=list(opsets.values()),
            functions=self.model.functions,
            ir_version=max(self.model.ir_version, 4),  # before that, weights had to be listed as inputs
        )
        return Session(part.SerializeToString(), inputs)

    def with_any_batch(self, batch: int) -> "Graph":
        """A copy in which each reshaping to `batch` rows keeps the rows that it gets. It may be wrong: try it."""
        from onnx import ModelProto, helper, numpy_helper

        model = ModelProto()
        model.CopyFrom(self.model)
        constants = {tensor.name: tensor for tensor in self.model.graph.initializer}
        constants |= {node.output[0]: node.attribute[0].t for node in self.nodes if node.op_type == "Constant"}
        for position, node in enumerate(self.nodes):
            is_reshape = node.op_type == "Reshape" and self.sources_of(node) and node.input[-1] in constants
            if not is_reshape or not constants[node.input[-1]].dims:
                continue
            shape = numpy_helper.to_array(constants[node.input[-1]])
            if shape[:1].tolist() == [batch]:
                name = f"fusionlens/shape/{position}"
                model.graph.initializer.append(numpy_helper.from_array(np.array([0, *shape[1:]], np.int64), name))
                model.graph.node[position].CopyFrom(helper.make_node("Reshape", [node.input[0], name], node.output))
        return Graph(model)

    def _needed(self, given: Collection[str], wanted: Sequence[str]) -> tuple[list[Any], set[str]]:
        """The nodes that lead from `given` to `wanted`, in order, and the tensors that they read."""
        needed = set(wanted)
        nodes = []
        for node in reversed(self.nodes):
            if any(name in needed and name not in given for name in node.output):
                nodes.append(node)
                needed.update(operands(node))
        return nodes[::-1], needed


class Session:
    """A graph that is ready to run on the CPU."""

    def __init__(self, content: bytes, inputs: list[str]) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case it was imported before FusionLens
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors quote the values that it was given
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._inputs = inputs

    def __call__(self, tensors: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The outputs. Any `tensors` that the graph does not read are ignored."""
        return self._session.run(None, {name: tensors[name] for name in self._inputs})


def operands(node: Any) -> Iterator[str]:
    """The tensors that a node reads, among them those that the bodies of its loops and branches read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from operands(inner)


def attributes(node: Any, *names: str) -> list[Any]:
    """The numbers or texts in the first of these attributes that the node has; empty if it has none."""
    for attribute in node.attribute:
        if attribute.name in names:
            return [*attribute.ints, *attribute.floats, *(text.decode() for text in attribute.strings)]
    return []
