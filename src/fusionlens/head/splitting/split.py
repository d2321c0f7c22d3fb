"""`split_model`: a user's model as a head and fusion features."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import RandomSampler

from fusionlens.errors import InputError
from fusionlens.head.feature_file import FeatureFile
from fusionlens.head.layout import Layout
from fusionlens.head.outputs import (
    Output,
    Select,
    check_labels,
    check_output,
    labels_for,
    settled_output,
)
from fusionlens.head.predictor import DEFAULT_THRESHOLD, Threshold, chosen_threshold
from fusionlens.head.rows import Sample
from fusionlens.head.splitting.arguments import first_calls
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.cut import At, CutError
from fusionlens.head.splitting.encoder import Encoder
from fusionlens.head.splitting.first_batches import Inputs, blaming_the_batch, read_first_batches
from fusionlens.head.splitting.fitting import fit_encoder
from fusionlens.progress import progress
from fusionlens.stats.operating_point import OperatingSetting

if TYPE_CHECKING:
    from fusionlens.heat_maps import HeatMaps

Unpack = Callable[[Any], Any] | None

_WIDEST_ONE_HOT = 1024


@dataclass(frozen=True)
class SplitModel:
    """A model cut at its fusion layer, as `split_model` returns it. It also unpacks as `head, z`.

    Attributes:
        head: the model after the cut: a `FusionHead`, or a `WideHead` if the cut is wide or the model is run whole.
        z: the fusion features of the rows that it was split on: (rows, columns). A `WideHead`'s are a `FeatureFile`.
        y: their labels, or None if the batches had none.

    Example:
        >>> loader = [(torch.randn(20, 2), torch.randn(20, 1), torch.arange(20) % 2)]
        >>> split = split_model(nn.Bilinear(2, 1, 1), loader=loader)
        >>> head, z = split
        >>> head.logits(z).shape
        (20, 1)
    """

    head: Any
    z: Any
    y: np.ndarray | None
    _encoder: Encoder
    _unpack: Unpack
    _target: int | None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.head, self.z))

    def __repr__(self) -> str:
        return f"SplitModel({self.head!r}, {len(self.z)} rows)"

    def encode(self, loader: Iterable[Any], *, patients: Any = None) -> Sample:
        """Run the model up to the cut on other rows.

        Args:
            loader: batches of the kind that the model was split on.
            patients: each row's patient, in the loader's order, if the batches do not say.

        Returns:
            The rows' fusion features, labels and patients, ready for `audit`.

        Raises:
            InputError: if the loader is empty, shuffles rows that `patients` must match, or gives a batch on which
                the head and the features do not reproduce the model.

        Example:
            >>> loader = [(torch.randn(20, 2), torch.randn(20, 1), torch.arange(20) % 2)]
            >>> split = split_model(nn.Bilinear(2, 1, 1), loader=loader)
            >>> split.encode(loader, patients=np.arange(20) // 2).z.shape
            (20, 3)
        """
        if patients is not None and isinstance(getattr(loader, "sampler", None), RandomSampler):
            raise InputError("This loader shuffles its rows, so `patients` would not match them. Use shuffle=False.")
        try:
            with torch.random.fork_rng([]):  # starting a data loader draws from the global generator
                encoded = self._encoder.encode(_calls(self._encoder.model, loader, self._unpack))
        except CutError as error:
            raise InputError(f"{error} Split the model with `whole=True`, which needs no cut.") from error
        y = None if encoded.y is None else labels_for(encoded.y, self._target)
        return Sample(encoded.z, y, encoded.patients if patients is None else patients)

    def heat_maps(self, loader: Iterable[Any], name: str) -> "HeatMaps":
        """Where in an image the model looked, with each row's other inputs held at their values.

        Args:
            loader: batches of the kind that the model was split on.
            name: the input that is the image.

        Returns:
            The `maps` (rows, height, width), in the loader's order. Each is signed, and adds up to the image's
            contribution in `shapley`.

        Raises:
            InputError: if the loader is empty, or `name` is no input with one flat picture a row, all of one size.

        Example:
            >>> model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 1))
            >>> loader = [(torch.randn(20, 1, 12, 16), torch.arange(20) % 2)]
            >>> split_model(model, loader=loader).heat_maps(loader, "input").maps.shape
            (20, 12, 16)
        """
        from fusionlens.heat_maps.split_maps import split_maps

        with torch.random.fork_rng([]):  # starting a data loader draws from the global generator
            calls = _calls(self._encoder.model, loader, self._unpack)
            return split_maps(self._encoder, self.head, calls, name, self._target)


def split_model(
    model: nn.Module,
    at: At = None,
    loader: Iterable[Any] = (),
    *,
    inputs: Inputs | None = None,
    categorical: Iterable[str] | None = None,
    select: Select = None,
    target: int | None = None,
    output: Output | None = None,
    threshold: Threshold = DEFAULT_THRESHOLD,
    operating_point: OperatingSetting | None = None,
    absent: Mapping[str, Any] | None = None,
    whole: bool = False,
    unpack: Unpack = None,
) -> SplitModel:
    """Cut a trained PyTorch or Lightning module at its fusion layer. The module is left as it is.

    Args:
        model: the trained module.
        at: the submodule, or its name, that receives the fused inputs. Or for each input the submodule that ends its
            branch, as in `{"xray": "cnn", "age": None}`, where None cuts the argument of that name where it first
            meets another. By default every argument is cut like that, and if that fails the model is run whole.
        loader: the training rows, which give the baseline. A batch is `(*inputs, y)`, `(inputs, y)`,
            `(inputs, y, patients)`, or a dictionary of the model's arguments with a "label" and maybe a "patient".
        inputs: the inputs, if they are not the model's arguments. `{"table": {"age": 1, "sex": 2}}` divides an
            argument's columns, and `{"vitals": ["values", "hours"]}` joins arguments. `{"xray": 6, "age": 1}` gives
            each input's width at the cut, in column order. Lengths and masks join their sequence by themselves.
        categorical: the inputs that are categories. By default, those given as integer codes or one-hot.
        select: the prediction among what the model returns: a key, a position, a path such as "fusion.logits", or a
            function of the output. By default, what is plainly the prediction.
        target: the output to audit, counted from 0, where the outputs are independent findings. If the labels have a
            column for each, it picks theirs too.
        output: whether the model returns "logits" or "probabilities". Unless it is given, they are logits, and a model
            that plainly returns probabilities is refused.
        threshold: the probability from which a row is predicted positive, or "balanced" to choose it on validation
            patients.
        operating_point: in place of `threshold`, a target for each pattern of absence, such as `{"sensitivity": 0.9}`;
            or `specificity`, `flag_rate` or `risk`.
        absent: by argument, the value or the one row that the model is given for an absent input. By default that
            input takes its training mean at the cut, or its commonest category.
        whole: whether to cut nowhere, and run the whole model for every question.
        unpack: turns any other kind of batch into one of the forms under `loader`.

    Returns:
        The `head`, the loader's fusion features `z` and labels `y`, and `encode` for other rows.

    Raises:
        InputError: if a batch does not suit the model, its prediction is not plain or does not fit the labels, the
            named cut does not work, or a row's output is random or depends on other rows.
            Out of memory, and any fault in the model's own code, is raised as it is.

    Example:
        >>> class Net(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.cnn, self.classifier = nn.Linear(16, 3), nn.Linear(4, 1)
        ...
        ...     def forward(self, xray, age):
        ...         return self.classifier(torch.cat([self.cnn(xray), age], 1))
        >>> loader = [(torch.randn(20, 16), torch.randn(20, 1), torch.arange(20) % 2)]
        >>> split_model(Net(), at="classifier", loader=loader)
        SplitModel(FusionHead(inputs={'xray': 3, 'age': 1}, classes=2, threshold=0.5), 20 rows)
    """
    if not isinstance(model, nn.Module):
        raise InputError("`split_model` takes a PyTorch or Lightning module. Pass any other model to `FusionHead`.")
    check_output(output or "logits")
    chosen_threshold(threshold, operating_point)  # refuses a wrong one before any row is read
    if whole and at is not None:
        raise InputError("A model that is run `whole` has no cut. Leave `at` out.")
    with torch.random.fork_rng([]):  # starting a data loader draws from the global generator
        calls = _calls(model, loader, unpack)
        peeked = first_calls(calls)
        widths, feeding, ending = read_first_batches(model, peeked, inputs, select, target, output)
        unread = [chain(peeked, calls)]

        def training_calls() -> Iterable[Call]:
            if not unread and isinstance(loader, Iterator):
                raise InputError("The model must be run whole, for which `loader` is read again. Pass no generator.")
            return unread.pop() if unread else _calls(model, loader, unpack)

        options: dict[str, Any] = {"target": target, "feeding": feeding, "ending": ending}
        encoder, train = fit_encoder(model, at, training_calls, whole=whole, widths=widths, **options)

    y = None if train.y is None else labels_for(train.y, target)
    settled = settled_output(output, train.outputs, encoder.ends_in_probability)
    if y is not None:
        check_labels(y, train.outputs, output)
    layout = Layout.of(encoder.widths, _categories(encoder, train.z) if categorical is None else categorical, wide=True)
    options = {"output": settled, "threshold": threshold, "operating_point": operating_point}
    if absent:
        options["absent"] = _absent_features(encoder, peeked[0], absent, train.z, layout)
    head = encoder.head(train.z, encoder.widths, layout.categorical, **options)
    return SplitModel(head, train.z, y, encoder, unpack, target)


def _calls(model: nn.Module, loader: Iterable[Any], unpack: Unpack) -> Iterator[Call]:
    for batch in progress(loader, "Encoding rows"):
        yield Call.of(model, unpack(batch) if unpack else batch)


def _categories(encoder: Encoder, z: Any) -> list[str]:
    """The inputs that are integer codes or one-hot."""
    features = z if isinstance(z, FeatureFile) else FeatureFile.of(z, list(encoder.widths.values()))

    def is_one_hot(position: int) -> bool:
        widths = features.widths[:, position]
        if np.ptp(widths) or widths[0] > _WIDEST_ONE_HOT:
            return False
        blocks = (features.block(position, rows) for rows in (slice(1), slice(None)))  # most fail at the first row
        return all(np.isin(block, (0, 1)).all() and (block.sum(1) == 1).all() for block in blocks)

    return [name for position, name in enumerate(encoder.widths) if name in encoder.coded or is_one_hot(position)]


def _absent_features(encoder: Encoder, call: Call, absent: Mapping[str, Any], train: Any, layout: Layout) -> Any:
    """The features of a row that lacks every input, as the encoder's head takes them."""
    row = encoder.arguments(call).take([0])
    lacking = [name for name, tensors in encoder.inputs.items() if absent.keys() & tensors]
    if unknown := [*(absent.keys() - row.tensors.keys()), *(name for name in lacking if name not in layout.names)]:
        raise InputError(f"`absent` names {unknown[0]!r}. It can name these arguments: {', '.join(row.tensors)}.")
    if left := [tensor for name in lacking for tensor in encoder.inputs[name] if tensor not in absent]:
        raise InputError(f"`absent` must also give {left[0]!r}, which belongs to the same input.")
    tensors = {}
    for name, value in absent.items():
        own = row.tensors[name]
        given = torch.as_tensor(value, dtype=own.dtype, device=own.device)
        tensors[name] = given.expand_as(own) if given.ndim < own.ndim - 1 or not given.ndim else given[None]
    with blaming_the_batch("The model cannot be run on the row that `absent` gives ({cause})."):
        z, widths, _ = encoder.run(row.with_tensors(tensors))
    given_blocks = dict(zip(layout.names, np.split(z[0], np.cumsum(widths)[:-1]), strict=True))
    typical = dict(zip(layout.names, encoder.typical(train, layout), strict=True))
    blocks = [given_blocks[name] if name in lacking else typical[name] for name in layout.names]
    return blocks if encoder.wide else np.concatenate(blocks)
