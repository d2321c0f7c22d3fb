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
from fusionlens.head.splitting.replay import Replay
from fusionlens.progress import progress


class Encoder:
    """A model up to its cut, with the rest as `rest`. Every batch checks that the two reproduce the model."""

    def __init__(self, model: nn.Module, at: At, example: Call) -> None:
        self.model, self.at = model, at
        count = min(map(len, example.tensors(model).values()), default=0)
        if not count:
            raise InputError("A batch holds no tensor for the model. Say how to read it with `unpack=`.")
        cut, other = (run_and_cut(model, at, _with_rows(example, count, rows)) for rows in (3, 5))
        self.widths, self.coded = cut.widths, cut.coded
        integer = np.repeat([not node.dtype.is_floating_point for node in cut.nodes], [n.width for n in cut.nodes])
        self.width, self.codes = len(integer), tuple(np.flatnonzero(integer).tolist())
        self.rest = Replay(cut, other)

    def __call__(self, call: Call) -> np.ndarray:
        cut = run_and_cut(self.model, self.at, call)
        features = cut.features
        if features.shape[1] != self.width:
            raise InputError("The width at the cut differs between batches. Cut the model after its pooling.")
        if not features.isfinite().all():
            raise InputError("The model gives NaN or infinite features at the cut. Fill in absent inputs first.")
        with torch.no_grad():
            # In reverse order and with one row more, so that a head in which rows affect each other fails too.
            again = self.rest(torch.cat([features.flip(0), features[:1] * 0]))[:-1].flip(0)
        if not _same(again, finite(cut.output)):
            raise InputError(
                "The head and the features do not reproduce the model's output. After the cut, the model may be "
                "random, keep a state, or let the rows of a batch affect each other."
            )
        return features.cpu().numpy()

    def head(self, train: Any, inputs: Mapping[str, int], categorical: Iterable[str], **options: Any) -> FusionHead:
        head = FusionHead(self.rest, inputs, train, categorical=categorical, **options)
        head.moments = replace(head.moments, codes=self.codes)
        return head


@dataclass(frozen=True)
class SplitModel:
    """A model's `head`, and the features `z` and labels `y` of the rows that it was split on.

    It unpacks as `head, z`.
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
        """The fusion features and labels of other rows, ready for `audit`. `patients` follows the loader's order."""
        if patients is not None and isinstance(getattr(loader, "sampler", None), RandomSampler):
            raise InputError("This loader shuffles its rows, so `patients` would not match them. Use shuffle=False.")
        sample = _encode(self._encoder.model, self._encoder.at, loader, self._unpack, self._encoder)[1]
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
        at: the submodule, or its name, that receives the fused inputs. Or for each input the submodule that ends its
            branch, as in `{"xray": "cnn", "age": None}`, where None cuts the argument of that name where it first
            meets another. By default every argument is cut like that.
        loader: the training rows, which give the baseline. A batch is `(*inputs, y)`, `(inputs, y)`,
            `(inputs, y, patients)`, or a dictionary of the model's arguments with a "label" and maybe a "patient".
        inputs: each input's width in column order, if they are not the model's arguments.
        categorical: the inputs that are categories. By default, those given as integer codes or one-hot.
        output, threshold: as for `FusionHead`.
        unpack: turns any other kind of batch into one of those forms.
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
        blocks = np.split(train.z, np.cumsum(list(inputs.values()))[:-1], axis=1)
        categorical = [
            name for name, block in zip(inputs, blocks, strict=True) if name in encoder.coded or _one_hot(block)
        ]
    head = encoder.head(train.z, inputs, categorical, output=output, threshold=threshold)
    return SplitModel(head, train.z, train.y, encoder, unpack)


def _encode(
    model: nn.Module, at: At, loader: Iterable[Any], unpack: Callable[[Any], Any] | None, encoder: Encoder | None = None
) -> tuple[Encoder, Sample]:
    z, y, patients = [], [], []
    with torch.random.fork_rng([]):  # starting a data loader draws from the global generator
        for batch in progress(loader, "Encoding rows"):
            call = Call.of(model, unpack(batch) if unpack else batch)
            encoder = encoder or _first_encoder(model, at, call)
            z.append(encoder(call))
            y += [] if call.y is None else [as_array(call.y)]
            patients += [] if call.patients is None else [as_array(call.patients)]
    if encoder is None or not z:
        raise InputError("`loader` gave no batch.")
    return encoder, Sample(np.concatenate(z), *(np.concatenate(parts) if parts else None for parts in (y, patients)))


def _first_encoder(model: nn.Module, at: At, call: Call) -> Encoder:
    try:
        return Encoder(model, at, call)
    except InputError:
        raise
    except Exception as error:  # the user's code
        raise InputError(
            f"The model cannot be run on the loader's first batch, read as {', '.join(call.tensors(model))} "
            f"({type(error).__name__}: {error}). Say how to read a batch with `unpack=`."
        ) from error


def _with_rows(call: Call, count: int, rows: int) -> Call:
    return call.mapped(lambda tensor: tensor[torch.arange(rows) % count])


def _one_hot(block: np.ndarray) -> bool:
    return bool(np.isin(block, (0, 1)).all() and (block.sum(1) == 1).all())


def _same(one: Tensor, other: Tensor) -> bool:
    slack = max(1e-3, 4 * torch.finfo(other.dtype).eps)
    return one.numel() == other.numel() and torch.allclose(one.flatten(), other.flatten(), rtol=slack, atol=slack)
