"""`split_model`: a user's model as a head and fusion features."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import RandomSampler

from fusionlens.errors import InputError
from fusionlens.head.fusion_head import FusionHead
from fusionlens.head.network import Output, finite
from fusionlens.head.rows import Sample, as_array
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.cut import At, run_and_cut
from fusionlens.head.splitting.mismatch import is_argument_mismatch
from fusionlens.head.splitting.replay import Replay
from fusionlens.progress import progress


class Encoder:
    """A model up to its cut. Every batch checks that its features and `rest` reproduce the model.

    Attributes:
        rest: the model after the cut.
        widths: the number of fusion columns of each input; empty if the columns cannot be traced to separate inputs.
        width: the number of all fusion columns.
        coded: the inputs that the model is given as one integer a row.
        codes: the fusion columns that hold integers.
    """

    def __init__(self, model: nn.Module, at: At, example: Call) -> None:
        self.model = model
        self.at = at
        example_rows = min(map(len, example.tensors(model).values()), default=0)
        if not example_rows:
            raise InputError("A batch holds no tensor for the model. Say how to read it with `unpack=`.")
        cut = run_and_cut(model, at, _resized(example, example_rows, 3))
        twin = run_and_cut(model, at, _resized(example, example_rows, 5))
        self.widths = cut.widths
        self.coded = cut.coded
        node_is_integer = [not node.dtype.is_floating_point for node in cut.nodes]
        column_is_integer = np.repeat(node_is_integer, [node.width for node in cut.nodes])
        self.width = len(column_is_integer)
        self.codes = tuple(np.flatnonzero(column_is_integer).tolist())
        self.rest = Replay(cut, twin)

    def __call__(self, call: Call) -> np.ndarray:
        """The fusion features of one batch: (rows, columns)."""
        cut = run_and_cut(self.model, self.at, call)
        features = cut.features
        if features.shape[1] != self.width:
            raise InputError("The width at the cut differs between batches. Cut the model after its pooling.")
        if not features.isfinite().all():
            raise InputError("The model gives NaN or infinite features at the cut. Fill in absent inputs first.")
        # In reverse order and with one row more, so that a head in which rows affect each other fails too.
        rearranged = torch.cat([features.flip(0), torch.zeros_like(features[:1])])
        with torch.no_grad():
            replayed = self.rest(rearranged)[:-1].flip(0)
        if not _same_outputs(replayed, finite(cut.output)):
            raise InputError(
                "The head and the features do not reproduce the model's output. After the cut, the model may be "
                "random, keep a state, or let the rows of a batch affect each other."
            )
        return features.cpu().numpy()

    def head(self, train: Any, inputs: Mapping[str, int], categorical: Iterable[str], **options: Any) -> FusionHead:
        """`rest` as a `FusionHead`, whose arguments these are. Its integer columns are never averaged or nudged."""
        head = FusionHead(self.rest, inputs, train, categorical=categorical, **options)
        head.moments = replace(head.moments, codes=self.codes)
        return head


@dataclass(frozen=True)
class SplitModel:
    """A model cut at its fusion layer, as `split_model` returns it. It also unpacks as `head, z`.

    Attributes:
        head: the model after the cut.
        z: the fusion features of the rows that it was split on: (rows, columns).
        y: their labels, or None if the batches had none.

    Example:
        >>> loader = [(torch.randn(20, 2), torch.randn(20, 1), torch.arange(20) % 2)]
        >>> split = split_model(nn.Bilinear(2, 1, 1), loader=loader)
        >>> head, z = split
        >>> head.logits(z).shape
        (20, 1)
    """

    head: FusionHead
    z: np.ndarray
    y: np.ndarray | None
    _encoder: Encoder
    _unpack: Callable[[Any], Any] | None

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
        _, sample = _encode(self._encoder.model, self._encoder.at, loader, self._unpack, self._encoder)
        return sample if patients is None else replace(sample, patients=patients)


def split_model(
    model: nn.Module,
    at: At = None,
    loader: Iterable[Any] = (),
    *,
    inputs: Mapping[str, int] | None = None,
    categorical: Iterable[str] | None = None,
    output: Output = "logits",
    threshold: float | Literal["balanced"] = 0.5,
    unpack: Callable[[Any], Any] | None = None,
) -> SplitModel:
    """Cut a trained PyTorch or Lightning module at its fusion layer. The module is left as it is.

    Args:
        model: the trained module.
        at: the submodule, or its name, that receives the fused inputs. Or for each input the submodule that ends its
            branch, as in `{"xray": "cnn", "age": None}`, where None cuts the argument of that name where it first
            meets another. By default every argument is cut like that.
        loader: the training rows, which give the baseline. A batch is `(*inputs, y)`, `(inputs, y)`,
            `(inputs, y, patients)`, or a dictionary of the model's arguments with a "label" and maybe a "patient".
        inputs: each input's width in column order, if they are not the model's arguments.
        categorical: the inputs that are categories. By default, those given as integer codes or one-hot.
        output: whether the model returns "logits" or "probabilities".
        threshold: the probability from which a row is predicted positive, or "balanced" to choose it on validation
            patients.
        unpack: turns any other kind of batch into one of the forms under `loader`.

    Returns:
        The `head`, the loader's fusion features `z` and labels `y`, and `encode` for other rows.

    Raises:
        InputError: if a batch does not suit the model, an input bypasses the cut, or what follows the cut cannot be
            replayed. Out of memory, and any fault in the model's own code, is raised as it is.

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
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("A TorchScript model's operations cannot be watched. Pass the module that it was made from.")
    encoder, train = _encode(model, at, loader, unpack)
    if not (inputs or encoder.widths):
        raise InputError(
            "The columns at the cut do not fall into one run for each input: they may be mixed already. "
            "Cut earlier, leave `at` out, or give the widths with `inputs=`."
        )
    inputs = inputs or encoder.widths
    if categorical is None:
        ends = np.cumsum(list(inputs.values()))
        blocks = np.split(train.z, ends[:-1], axis=1)
        categorical = [
            name for name, block in zip(inputs, blocks, strict=True) if name in encoder.coded or _is_one_hot(block)
        ]
    head = encoder.head(train.z, inputs, categorical, output=output, threshold=threshold)
    return SplitModel(head, train.z, train.y, encoder, unpack)


def _encode(
    model: nn.Module, at: At, loader: Iterable[Any], unpack: Callable[[Any], Any] | None, encoder: Encoder | None = None
) -> tuple[Encoder, Sample]:
    """Encode every batch of `loader`. Without an `encoder`, one is made from the first batch."""
    z, y, patients = [], [], []
    with torch.random.fork_rng([]):  # starting a data loader draws from the global generator
        for batch in progress(loader, "Encoding rows"):
            call = Call.of(model, unpack(batch) if unpack else batch)
            encoder = encoder or _first_encoder(model, at, call)
            z.append(encoder(call))
            if call.y is not None:
                y.append(as_array(call.y))
            if call.patients is not None:
                patients.append(as_array(call.patients))
    if encoder is None or not z:
        raise InputError("`loader` gave no batch.")
    return encoder, Sample(np.concatenate(z), _concatenated(y), _concatenated(patients))


def _concatenated(batches: list[np.ndarray]) -> np.ndarray | None:
    return np.concatenate(batches) if batches else None


def _first_encoder(model: nn.Module, at: At, call: Call) -> Encoder:
    try:
        return Encoder(model, at, call)
    except InputError:
        raise
    except Exception as error:  # the user's code may raise anything
        if not is_argument_mismatch(error):
            raise
        raise InputError(
            f"The model cannot be run on the loader's first batch, read as {', '.join(call.tensors(model))} "
            f"({type(error).__name__}: {error}). Say how to read a batch with `unpack=`."
        ) from error


def _resized(call: Call, count: int, rows: int) -> Call:
    """`call`, which has `count` rows, cut short or repeated to have `rows`."""
    return call.mapped(lambda tensor: tensor[torch.arange(rows) % count])


def _is_one_hot(block: np.ndarray) -> bool:
    return bool(np.isin(block, (0, 1)).all() and (block.sum(1) == 1).all())


def _same_outputs(replayed: Tensor, original: Tensor) -> bool:
    if replayed.numel() != original.numel():
        return False
    tolerance = max(1e-3, 4 * torch.finfo(original.dtype).eps)
    return torch.allclose(replayed.flatten(), original.flatten(), rtol=tolerance, atol=tolerance)
