"""A user's trained PyTorch model, cut at its fusion layer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.head import FusionHead, Layout
from fusionlens.head.faults import is_machine_fault
from fusionlens.head.modes import placement
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.encoder import Encoder
from fusionlens.inputs import Input, cell_inputs, file_inputs
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.frozen import FrozenFeatures
from fusionlens.models.importing import build
from fusionlens.models.model import Model
from fusionlens.models.preprocessing import (
    TYPED_BY_INPUTS,
    categorical_inputs,
    cell_columns,
    preprocessing_from_format_1,
)
from fusionlens.progress import progress
from fusionlens.storage.records import Weights
from fusionlens.study.own_model import OwnModel

_MOST_ROWS_AT_ONCE = 1024


class InputAdapter(nn.Module):
    """The model as a function of the study's inputs, so that those which it takes as one tensor stay apart.

    Args:
        feeds: for each parameter of the model's `forward`, the inputs that are joined in it.
    """

    def __init__(self, model: nn.Module, feeds: dict[str, tuple[str, ...]]) -> None:
        super().__init__()
        self.model, self.feeds = model, feeds

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        def joined(names: tuple[str, ...]) -> Tensor:
            return inputs[names[0]] if len(names) == 1 else torch.column_stack([inputs[name] for name in names])

        return self.model(**{parameter: joined(names) for parameter, names in self.feeds.items()})


@dataclass(frozen=True)
class AdoptedModel(Model):
    """The model's code is not stored. It is imported again wherever the model is used."""

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    own: OwnModel
    preprocessing: dict[str, Any] = field(metadata=TYPED_BY_INPUTS)
    weights: Weights
    absent: np.ndarray = field(default_factory=lambda: np.empty(0))  # the fusion vector of a row that lacks everything
    witness: np.ndarray = field(default_factory=lambda: np.empty(0))  # features and output for a made-up row
    accelerator: str = "auto"
    history: pd.DataFrame = field(default_factory=pd.DataFrame)

    @staticmethod
    def from_format_1(model: dict[str, Any]) -> dict[str, Any]:
        """Format 1 kept the values for empty cells apart, by column, as `fill`."""
        model = preprocessing_from_format_1(model)
        if fill := model.pop("fill", None):
            for name, settings in model["inputs"].items():
                fields = [f"{name}.{column}" for column in settings.get("columns", ())] or [name]
                if fields[0] in fill:
                    model["preprocessing"][name] = model["preprocessing"][name] | {"fill": [fill[f] for f in fields]}
        return model

    @property
    def layout(self) -> Layout:
        widths = self._encoder.widths
        return Layout(tuple(widths), tuple(widths.values()), categorical_inputs(self.inputs))

    def encode(self, cohort: Cohort, frozen: FrozenFeatures | None = None) -> EncodedCohort:
        encoded = self.encode_as_given(cohort.with_inputs(self.inputs))
        lacking = encoded.missing[:, self.layout.owner]
        return replace(encoded, z=np.where(lacking, self.absent.astype(encoded.z.dtype), encoded.z))

    def encode_as_given(self, cohort: Cohort) -> EncodedCohort:
        """As `encode`, but absent inputs keep whatever the model makes of its marks for them."""
        sizes = [spec.batch_size(self.device) for spec in file_inputs(self.inputs).values()]
        size = min([_MOST_ROWS_AT_ONCE, *sizes])
        calls = progress(self._calls(cohort, size), "Encoding rows", -(-len(cohort) // size))
        z = np.concatenate([self._encoder(call) for call in calls])
        return EncodedCohort.of(z, cohort, self.preprocessing)

    def head(self, train: Any) -> FusionHead:
        return self._encoder.head(
            train,
            self._encoder.widths,
            self.layout.categorical,
            output=self.own.output,
            threshold=self.own.threshold,
            absent=self.absent,
        )

    def with_witness(self) -> "AdoptedModel":
        """This model with what its code gives now for a made-up row, by which a later change of it is noticed."""
        return replace(self, witness=self._witness(self._encoder))

    @cached_property
    def _network(self) -> InputAdapter:
        feeds = self.own.forward or {name: (name,) for name in self.inputs}
        return InputAdapter(build(self.own, self.weights), feeds).to(self.device)

    @cached_property
    def _encoder(self) -> Encoder:
        network, empty_call = self._network, self._empty_call()
        cuts = {name: self.own.expectation(name).cut for name in self.inputs}
        try:
            encoder = Encoder(network, {name: cut and f"model.{cut}" for name, cut in cuts.items()}, empty_call)
        except (TypeError, RuntimeError, IndexError) as error:
            if is_machine_fault(error):
                raise
            shapes = ", ".join(f"{name} {tuple(tensor.shape[1:])}" for name, tensor in empty_call.args[0].items())
            raise InputError(
                f"{self.own.factory} cannot be run on the study's inputs, whose shapes for one row are {shapes}. "
                f"Check `model.forward` and `model.preprocessing`. {type(error).__name__}: {error}"
            ) from error
        witness = self._witness(encoder)
        unchanged = witness.shape == self.witness.shape and np.allclose(witness, self.witness, 1e-2, 1e-2)
        if len(self.witness) and not unchanged:
            raise InputError(f"The code of {self.own.factory} has changed since the model was audited. Audit it again.")
        return encoder

    def _witness(self, encoder: Encoder) -> np.ndarray:
        z = encoder(self._empty_call())
        is_code = np.isin(np.arange(z.shape[1]), encoder.codes)
        nudged = torch.as_tensor(z + 0.5 * ~is_code, device=self.device)
        with torch.no_grad():
            return np.append(z, encoder.rest(nudged).float().cpu().numpy())

    def _empty_call(self) -> Call:
        return next(self._calls(Cohort.of_one_empty_row(self.inputs, self.classes), 1))

    def _calls(self, cohort: Cohort, size: int) -> Iterator[Call]:
        """The adapter's arguments for each run of `size` rows."""
        _, dtype = placement([self._network]) or (None, torch.float32)
        columns = cell_columns(cohort.table, self.inputs, self.preprocessing)
        for start in range(0, len(cohort), size):
            rows = slice(start, start + size)
            tensors = {}
            for name, cell_kind in cell_inputs(self.inputs).items():
                values = cell_kind.own_model_values(columns[name][rows], self.own.expectation(name))
                tensors[name] = torch.from_numpy(values)
            for name, file_kind in file_inputs(self.inputs).items():
                positions = cohort.table[name].iloc[rows].to_numpy(np.int64)
                tensors[name] = file_kind.own_model_values(cohort.pixels[name], positions, self.own.expectation(name))
            batch = {name: _in_precision(tensors[name], dtype) for name in self.inputs}
            yield Call((batch,), {})


def _in_precision(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Category codes stay whole numbers."""
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
