"""What a recorded pass shows of a model's outputs: which is its prediction, and whether that is a probability."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head.outputs import Select, arrays_in, plain_prediction, prediction_in
from fusionlens.head.splitting.arguments import Arguments
from fusionlens.head.splitting.batches import tensors_in
from fusionlens.head.splitting.recording import Node, Recording

_PROBABILITIES = {"sigmoid", "softmax", "expit", "special_expit", "hardsigmoid"}
_REARRANGES = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "clone", "detach", "getitem"}
_REARRANGES |= {"float", "double", "to", "cpu", "cat", "concat", "stack", "dropout", "clamp", "clip"}
_BLENDS = {"mean", "sum", "add", "radd", "rsub", "mul", "rmul", "div", "truediv", "max", "maximum", "amax"}


@dataclass(frozen=True)
class Ending:
    """How a model ends.

    Attributes:
        select: as the user gave it, or else the path of what is plainly the prediction.
        is_probability: whether the prediction comes from a sigmoid or a softmax.
        precision: the relative rounding error of the coarsest numbers on the way to it.
    """

    select: Select
    is_probability: bool
    precision: float

    @classmethod
    def of(cls, model: nn.Module, batch: Arguments, select: Select, target: int | None) -> "Ending":
        """Run the model on a few rows of `batch`. An `InputError` says if `select` or `target` is wrong, or needed."""
        examples = (batch.take([0]) if batch.one_by_one else batch.examples()).placed(model)
        with Recording(examples.tensors) as recording:
            out = examples.run(model)
        if select is None:
            select = plain_prediction(out, len(examples), target, _by_products(recording, arrays_in(out)))
        with recording:
            prediction = prediction_in(out, len(examples), select, target)
        node = recording.node(prediction)
        if prediction.shape[1] == 1 and _ends_in(node, {"log_softmax"}, _REARRANGES):
            raise InputError(
                "The model ends in a log-softmax, so its outputs are the classes of one outcome, and no column alone "
                "is a logit. Audit them all, with no `target`."
            )
        if _ends_in(node, {"log_sigmoid", "logsigmoid"}, _REARRANGES):
            raise InputError(
                "The model ends in a log-sigmoid, so its outputs are neither logits nor probabilities. Wrap it in a "
                "module that returns their `exp()`, and set `output` to 'probabilities'."
            )
        dtypes = {prediction.dtype, torch.float32, *(one.dtype for one in recording.ancestors(prediction))}
        precision = max(torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point)
        return cls(select, ends_in_probability(node), precision)


def ends_in_probability(node: Node | None) -> bool:
    """Whether `node` comes from sigmoids or softmaxes, through nothing but rearranging and averaging."""
    return _ends_in(node, _PROBABILITIES, _REARRANGES | _BLENDS)


def _by_products(recording: Recording, outputs: dict[str, Tensor]) -> list[str]:
    """The paths of the `outputs` that a layer with weights turns into another, or that are another's softmax."""
    nodes = {path: node for path, tensor in outputs.items() if (node := recording.node(tensor))}
    predictions = [node for node in nodes.values() if len(node.shape) in (1, 2)]
    layers = [node.step for node in recording.upstream(predictions) if node.step and _has_weights(node)]
    features = recording.upstream(parent for step in layers for parent in step.parents)

    def repeats_logits(node: Node) -> bool:
        return node.step is not None and node.step.name in _PROBABILITIES and node.step.parents[0] in nodes.values()

    return [path for path, node in nodes.items() if node in features or repeats_logits(node)]


def _has_weights(node: Node) -> bool:
    return node.step is not None and any(isinstance(part, nn.Parameter) for part in tensors_in(node.step.arguments))


def _ends_in(node: Node | None, last: set[str], passing: set[str]) -> bool:
    """Whether every way back from `node` to an input meets an operation in `last`, with only `passing` ones before."""
    waiting = [node]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is None or node.step is None or node.step.name not in last | passing:
            return False
        if node.step.name not in last and node not in seen:
            seen.add(node)
            waiting += [parent for parent in node.step.parents if parent.sources] or [None]
    return True
