"""A user's trained PyTorch model, cut at its fusion layer where it has one."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.head import InputPredictor, Layout
from fusionlens.head.faults import is_machine_fault
from fusionlens.head.modes import placement
from fusionlens.head.outputs import FORMAT_1, check_labels, settled_output
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.cut import CutError
from fusionlens.head.splitting.encoder import Encoder
from fusionlens.head.splitting.fitting import fit_encoder
from fusionlens.inputs import Input, cell_inputs, file_inputs
from fusionlens.models.encoded import WILD, EncodedCohort, summary_layout, with_training_means
from fusionlens.models.frozen import FrozenFeatures
from fusionlens.models.importing import build, find_factory, read_checkpoint
from fusionlens.models.model import Model
from fusionlens.models.ordinary import rows_for_statistics
from fusionlens.models.preprocessing import (
    TYPED_BY_INPUTS,
    categorical_inputs,
    cell_columns,
    preprocessing_from_format_1,
)
from fusionlens.models.stages import PROBE_ROWS, Stage, StageRows, Tap, branch_stage
from fusionlens.progress import progress
from fusionlens.storage.records import Weights
from fusionlens.study import Study
from fusionlens.study.own_model import PyTorchModel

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
    own: PyTorchModel
    preprocessing: dict[str, Any] = field(metadata=TYPED_BY_INPUTS)
    weights: Weights
    absent: np.ndarray = field(default_factory=lambda: np.empty(0))  # the fusion vector of a row that lacks everything
    witness: np.ndarray = field(default_factory=lambda: np.empty(0))  # features and output for a made-up row
    accelerator: str = "auto"
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    whole: bool = False  # whether no cut was found, so that every question runs all of the model

    @staticmethod
    def from_format_1(model: dict[str, Any]) -> dict[str, Any]:
        """Format 1 kept the values for empty cells apart, by column, as `fill`. It had no `select`."""
        model = preprocessing_from_format_1(model)
        if "own" in model:
            model["own"] = model["own"] | {"select": FORMAT_1}
        if fill := model.pop("fill", None):
            for name, settings in model["inputs"].items():
                fields = [f"{name}.{column}" for column in settings.get("columns", ())] or [name]
                if fields[0] in fill:
                    model["preprocessing"][name] = model["preprocessing"][name] | {"fill": [fill[f] for f in fields]}
        return model

    @property
    def layout(self) -> Layout:
        return summary_layout(self._layout_of(self._encoder))

    def encode(self, cohort: Cohort, frozen: FrozenFeatures | None = None) -> EncodedCohort:
        cohort = cohort.with_inputs(self.inputs)
        encoder = self._encoder
        tapped = {name: StageRows(Tap(self._network, stage), len(cohort)) for name, stage in self._stages.items()}
        with ExitStack() as hooks:
            for rows in tapped.values():
                hooks.enter_context(rows.tap.attached())
            z = encoder.encode(_tapping(self._calls(cohort), list(tapped.values()))).z
        encoded = EncodedCohort.of(z, cohort, self.preprocessing, {name: rows.views for name, rows in tapped.items()})
        if encoded.wide is not None:  # its head never reads an absent input
            return encoded
        lacking = encoded.missing[:, self.layout.owner]
        return replace(encoded, z=np.where(lacking, self.absent.astype(encoded.z.dtype), encoded.z))

    def head(self, train: Any) -> InputPredictor:
        return self._encoder.head(
            train,
            self._encoder.widths,
            categorical_inputs(self.inputs),
            output=self.own.output,
            threshold=self.own.threshold,
            absent=self.absent,
        )

    def settled(self, train: Cohort) -> "AdoptedModel":
        """This model with all that its training rows settle: its cut, its reading, and its values for absence.

        Raises:
            InputError: if it cannot be run or cut as the study says, or its outputs do not fit the labels.
        """
        own = self.own
        with self._explained():
            encoder, encoded = fit_encoder(
                self._network, self._cuts, lambda: self._calls(train), select=own.select, target=own.target
            )
        output = settled_output(own.output, encoded.outputs, encoder.ends_in_probability)
        check_labels(train.table["label"].to_numpy(np.int64), encoded.outputs, own.output)
        classes = max(2, encoded.outputs.shape[1])
        if classes != len(self.classes):
            raise InputError(f"The model tells {classes} classes apart, but the study has {len(self.classes)}.")

        # An absent input is what the model makes of its own mark of absence; without one, the training mean.
        unmarked = [
            name for name, spec in self.inputs.items() if not spec.own_model_marks_absence(own.expectation(name))
        ]
        features = EncodedCohort.of(encoded.z, train, self.preprocessing)
        absent = with_training_means(encoder(self._empty_call())[0], self._layout_of(encoder), features, unmarked)
        own = own.model_copy(update={"select": encoder.select, "output": output})
        return replace(self, own=own, whole=encoder.whole, absent=absent, witness=self._witness(encoder))

    @property
    def shares_fusion_layer(self) -> bool:
        return True

    def for_target(self, target: int, classes: tuple[str, ...]) -> "AdoptedModel":
        own = self.own.model_copy(update={"target": target})
        with self._explained():
            encoder = Encoder(
                self._network, self._cuts, self._empty_call(), select=own.select, target=target, whole=self.whole
            )
        return replace(self, classes=classes, own=own, witness=self._witness(encoder))

    def passes(self, cohort: Cohort) -> tuple[Encoder, Iterator[Call]]:
        """The model up to its cut, and its arguments for each run of the cohort's rows, for a caller that runs it."""
        return self._encoder, self._calls(cohort)

    @cached_property
    def _network(self) -> InputAdapter:
        feeds = self.own.forward or {name: (name,) for name in self.inputs}
        return InputAdapter(build(self.own, self.weights), feeds).to(self.device)

    @property
    def _cuts(self) -> dict[str, str | None]:
        cuts = {name: self.own.expectation(name).cut for name in self.inputs}
        return {name: cut and f"model.{cut}" for name, cut in cuts.items()}

    @cached_property
    def _encoder(self) -> Encoder:
        own = self.own
        with self._explained():
            encoder = Encoder(
                self._network, self._cuts, self._empty_call(), select=own.select, target=own.target, whole=self.whole
            )
        witness = self._witness(encoder)
        if witness.shape != self.witness.shape or not np.allclose(witness, self.witness, 1e-2, 1e-2):
            raise InputError(f"The code of {own.factory} has changed since the model was audited. Audit it again.")
        return encoder

    @cached_property
    def _stages(self) -> dict[str, Stage | None]:
        """For each input of files, the middle stage of the layers that it has to itself."""
        (empty,) = self._empty_call().args
        tensors = {name: torch.cat([tensor] * PROBE_ROWS) for name, tensor in empty.items()}

        def run(inputs: dict[str, Tensor]) -> None:
            self._encoder.arguments(Call((inputs,), {})).predict(self._network, self._encoder.read)

        return {name: branch_stage(self._network, run, tensors, name) for name in file_inputs(self.inputs)}

    def _layout_of(self, encoder: Encoder) -> Layout:
        return Layout.of(encoder.widths, categorical_inputs(self.inputs), wide=encoder.wide)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the error of a model that does not take the study's inputs into one that says so."""
        try:
            yield
        except CutError as error:  # its submodules are named as the user has them, and not as the adapter does
            cause = str(error).replace("'model.", "'").replace("`at`", "`cut`")
            raise InputError(f"A `cut` under `model.preprocessing` does not work. {cause}") from error
        except (TypeError, RuntimeError, IndexError) as error:
            if is_machine_fault(error):
                raise
            tensors = self._empty_call().args[0]
            shapes = ", ".join(f"{name} {tuple(tensor.shape[1:])}" for name, tensor in tensors.items())
            raise InputError(
                f"{self.own.factory} cannot be run on the study's inputs, whose shapes for one row are {shapes}. "
                f"Check `model.forward` and `model.preprocessing`. {type(error).__name__}: {error}"
            ) from error

    def _witness(self, encoder: Encoder) -> np.ndarray:
        z = encoder(self._empty_call())
        is_code = np.isin(np.arange(z.shape[1]), encoder.codes)
        nudged = torch.as_tensor(z + 0.5 * ~is_code, device=self.device)
        with torch.no_grad():
            return np.append(z, encoder.rest(nudged).float().cpu().numpy())

    def _empty_call(self) -> Call:
        return next(self._calls(Cohort.of_one_empty_row(self.inputs, self.classes)))

    def _calls(self, cohort: Cohort) -> Iterator[Call]:
        """The adapter's arguments for each run of rows."""
        size = min([_MOST_ROWS_AT_ONCE, *(spec.batch_size(self.device) for spec in file_inputs(self.inputs).values())])
        _, dtype = placement([self._network]) or (None, torch.float32)
        columns = cell_columns(cohort.table, self.inputs, self.preprocessing)
        for start in progress(range(0, len(cohort), size), "Encoding rows"):
            rows = slice(start, start + size)
            tensors = {}
            for name, cell_kind in cell_inputs(self.inputs).items():
                values = cell_kind.own_model_values(columns[name][rows].clip(-WILD, WILD), self.own.expectation(name))
                tensors[name] = torch.from_numpy(values)
            for name, file_kind in file_inputs(self.inputs).items():
                positions = cohort.table[name].iloc[rows].to_numpy(np.int64)
                tensors[name] = file_kind.own_model_values(cohort.pixels[name], positions, self.own.expectation(name))
            batch = {name: _in_precision(tensors[name], dtype) for name in self.inputs}
            yield Call((batch,), {})


def adopt_module(cohort: Cohort, study: Study, own: PyTorchModel) -> AdoptedModel:
    """Build the module, and check on its training rows that it can be run and read."""
    weights, hyperparameters = read_checkpoint(own.weights)
    own = _self_contained(own, hyperparameters)
    train = cohort.take(cohort.rows_of("train"))
    ordinary = rows_for_statistics(train.table, cohort.inputs)
    preprocessing = {
        name: spec.fit_own_model(name, train.table, ordinary, own.expectation(name))
        for name, spec in cell_inputs(cohort.inputs).items()
    }
    accelerator = study.training.accelerator
    model = AdoptedModel(cohort.inputs, cohort.classes, own, preprocessing, weights, accelerator=accelerator)
    return model.settled(train.take(np.flatnonzero(ordinary)))


def _tapping(calls: Iterator[Call], tapped: list[StageRows]) -> Iterator[Call]:
    """The `calls`. Each has been run by the time that the next is asked for, so its stages are taken then."""
    start = 0
    for call in calls:
        yield call
        count = len(next(iter(call.args[0].values())))
        for rows in tapped:
            rows.fill(np.arange(start, start + count))
        start += count


def _self_contained(own: PyTorchModel, hyperparameters: dict[str, Any]) -> PyTorchModel:
    """Settings that build the model from any folder, and without its checkpoint."""
    accepted = inspect.signature(find_factory(own)).parameters
    arguments = {key: value for key, value in hyperparameters.items() if key in accepted} | own.arguments
    factory = f"{own.code_file.resolve()}:{own.factory.rpartition(':')[2]}" if own.code_file else own.factory
    return own.model_copy(update={"arguments": arguments, "factory": factory})


def _in_precision(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Category codes stay whole numbers."""
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
