"""A user's trained model, with the surface of one that FusionLens trained."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.head import FusionHead, Layout
from fusionlens.head.modes import placement
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.split import Encoder
from fusionlens.inputs.imaging.backbones import unit_range
from fusionlens.models.devices import device_for
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.frozen import FrozenFeatures, images_at_once
from fusionlens.models.importing import build, find_factory, read_checkpoint
from fusionlens.models.preprocessing import Levels, Preprocessing, Scaler, Tabular
from fusionlens.progress import progress
from fusionlens.storage.records import Weights
from fusionlens.study import CategoryInput, ImageInput, Input, NumberInput, Study
from fusionlens.study.own_model import OwnModel


class InputAdapter(nn.Module):
    """The model as a function of the study's inputs, so that those which it takes as one tensor stay apart."""

    def __init__(self, model: nn.Module, parameters: dict[str, tuple[str, ...]]) -> None:
        super().__init__()
        self.model, self.feeds = model, parameters

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        def joined(names: tuple[str, ...]) -> Tensor:
            return inputs[names[0]] if len(names) == 1 else torch.column_stack([inputs[name] for name in names])

        return self.model(**{parameter: joined(names) for parameter, names in self.feeds.items()})


@dataclass(frozen=True)
class AdoptedModel:
    """Weights and preprocessing, with no patient rows. The model's code is imported again wherever it is used."""

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    own: OwnModel
    preprocessing: Preprocessing
    fill: dict[str, float]  # by number column, the value for an empty cell
    weights: Weights
    absent: np.ndarray = field(default_factory=lambda: np.empty(0))  # the fusion vector of a row that lacks everything
    witness: np.ndarray = field(default_factory=lambda: np.empty(0))  # features and output for a made-up row
    accelerator: str = "auto"

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame()

    @property
    def layout(self) -> Layout:
        widths = self._encoder.widths
        return Layout(tuple(widths), tuple(widths.values()), tuple(self.preprocessing.levels))

    @property
    def device(self) -> torch.device:
        return device_for("cpu" if self.accelerator == "cpu" else "auto")

    def encode(self, cohort: Cohort, frozen: FrozenFeatures | None = None) -> EncodedCohort:
        """The cohort's fusion features. A category that the model does not know counts as absent, and is reported."""
        features = self._features(cohort.with_inputs(self.inputs))
        lacking = features.missing[:, self.layout.owner]
        return replace(features, z=np.where(lacking, self.absent.astype(features.z.dtype), features.z))

    def head(self, train: Any, threshold: float | Literal["balanced"] | None = None) -> FusionHead:
        """The model behind its fusion layer. `train` is the training rows' features, or their `Moments`."""
        return self._encoder.head(
            train,
            self._encoder.widths,
            self.layout.categorical,
            output=self.own.output,
            threshold=self.own.threshold if threshold is None else threshold,
            absent=self.absent,
        )

    @cached_property
    def _network(self) -> InputAdapter:
        feeds = self.own.forward or {name: (name,) for name in self.inputs}
        return InputAdapter(build(self.own, self.weights), feeds).to(self.device)

    @cached_property
    def _encoder(self) -> Encoder:
        network, cuts = self._network, {name: self.own.prepared(name).cut for name in self.inputs}
        try:
            at = {name: cut and f"model.{cut}" for name, cut in cuts.items()}
            encoder = Encoder(network, at, self._empty_row())
        except (TypeError, RuntimeError, IndexError) as error:
            given = ", ".join(f"{name} {tuple(one.shape[1:])}" for name, one in self._empty_row().args[0].items())
            raise InputError(
                f"{self.own.factory} cannot be run on the study's inputs, whose shapes for one row are {given}. "
                f"Check `model.forward` and `model.preprocessing`. {type(error).__name__}: {error}"
            ) from error
        now = self._witness(encoder)
        if len(self.witness) and (now.shape != self.witness.shape or not np.allclose(now, self.witness, 1e-2, 1e-2)):
            raise InputError(f"The code of {self.own.factory} has changed since the model was audited. Audit it again.")
        return encoder

    def _witness(self, encoder: Encoder) -> np.ndarray:
        z = encoder(self._empty_row())
        with torch.no_grad():
            nudged = torch.as_tensor(z + 0.5 * ~np.isin(np.arange(z.shape[1]), encoder.codes), device=self.device)
            return np.append(z, encoder.rest(nudged).float().cpu().numpy())

    def _features(self, cohort: Cohort) -> EncodedCohort:
        tabular = self._tabular(cohort.table)
        sizes = [spec.size for spec in self.inputs.values() if isinstance(spec, ImageInput)]
        step = min(1024, images_at_once(max(sizes), self.device) if sizes else 1024)
        calls = progress(self._calls(cohort, tabular, step), "Encoding rows", -(-len(cohort) // step))
        return EncodedCohort.of(np.concatenate([self._encoder(call) for call in calls]), cohort, tabular.unseen)

    def _empty_row(self) -> Call:
        cohort = Cohort(pd.DataFrame(index=[0]), {}, self.classes).with_inputs(self.inputs)
        return next(self._calls(cohort, self._tabular(cohort.table), 1))

    def _tabular(self, table: pd.DataFrame) -> Tabular:
        tabular = self.preprocessing.transform(table.fillna(self.fill), self.inputs)
        for name, spec in self.inputs.items():
            if isinstance(spec, NumberInput) and spec.mark_absent:
                tabular.blocks[name][:, -1] = table[spec.fields(name)].isna().all(axis=1)
        return tabular

    def _calls(self, cohort: Cohort, tabular: Tabular, step: int) -> Iterator[Call]:
        dtype = (placement([self._network]) or (None, torch.float32))[1]
        for start in range(0, len(cohort), step):
            rows, batch = slice(start, start + step), {}
            for name, spec in self.inputs.items():
                prepared = self.own.prepared(name)
                if isinstance(spec, ImageInput):
                    places = cohort.table[name].to_numpy(np.int64)[rows]
                    blank = float(prepared.absent or 0)
                    pixels = torch.full((len(places), spec.channels, spec.size, spec.size), blank)
                    pixels[places >= 0] = unit_range(torch.from_numpy(cohort.pixels[name][places[places >= 0]]))
                    mean, std = (torch.tensor(values)[:, None, None] for values in (prepared.mean, prepared.std))
                    batch[name] = ((pixels - mean) / std).to(dtype)
                    continue
                block, coded = torch.from_numpy(tabular.blocks[name][rows]), prepared.encoding == "code"
                block = block.argmax(1, keepdim=True) if coded else block.to(dtype)
                batch[name] = block.squeeze(1) if (coded if prepared.flat is None else prepared.flat) else block
            yield Call((batch,), {})


def adopt(cohort: Cohort, study: Study) -> AdoptedModel:
    """Load the model that `study.model` names, and check on its training rows that it can be cut and reproduced."""
    own = study.model
    if own is None:
        raise InputError(f"Study {study.name!r} names no `model`.")
    own.require_split(study.data)
    if lacking := [name for name in study.inputs if name not in cohort.inputs]:
        raise InputError(f"The source lacks the model's input {lacking[0]!r}.")
    weights, saved = read_checkpoint(own.weights)
    accepted = inspect.signature(find_factory(own)).parameters
    arguments = {key: value for key, value in saved.items() if key in accepted} | own.arguments
    factory = f"{own.code_file.resolve()}:{own.factory.rpartition(':')[2]}" if own.code_file else own.factory
    own = own.model_copy(update={"arguments": arguments, "factory": factory})
    train = cohort.take(cohort.rows_of("train"))
    preprocessing, fill = _preprocessing(own, train)
    model = AdoptedModel(cohort.inputs, cohort.classes, own, preprocessing, fill, weights)
    model = replace(model, accelerator=study.training.accelerator)
    adopted = replace(model, absent=_absent(model, model._features(train)), witness=model._witness(model._encoder))
    if (classes := adopted.head(adopted.absent[None]).classes) != len(cohort.classes):
        raise InputError(f"The model tells {classes} classes apart, but the study has {len(cohort.classes)}.")
    return adopted


def _preprocessing(own: OwnModel, train: Cohort) -> tuple[Preprocessing, dict[str, float]]:
    scalers, levels = {}, {}
    fill: dict[str, float] = {}
    for name, spec in train.inputs.items():
        prepared, fields = own.prepared(name), spec.fields(name)
        if isinstance(spec, NumberInput):
            mean, std = (np.broadcast_to(values, len(fields)) for values in (prepared.mean, prepared.std))
            scalers[name] = Scaler(tuple(mean), tuple(1 / std))
            usual = train.table[fields].mean().fillna(0).to_dict()
            fill |= usual if prepared.absent is None else dict.fromkeys(fields, float(prepared.absent))
        elif isinstance(spec, CategoryInput):
            known = Levels(prepared.levels, 0)
            codes = known.codes(values := train.table[name].dropna())
            if (codes < 0).any():
                raise InputError(
                    f"{(codes < 0).sum():,} training rows have a {name} that `model.preprocessing.{name}.levels` "
                    f"lacks, such as {values[codes < 0].mode().iloc[0]!r}."
                )
            if prepared.absent is not None:
                text = prepared.absent if isinstance(prepared.absent, str) else f"{prepared.absent:g}"
                if (codes := known.codes(pd.Series([text])))[0] < 0:
                    raise InputError(f"`model.preprocessing.{name}.absent` must be one of its `levels`.")
            levels[name] = Levels(prepared.levels, int(np.bincount(codes, minlength=1).argmax()))
    return Preprocessing(scalers, levels), fill


def _absent(model: AdoptedModel, train: EncodedCohort) -> np.ndarray:
    """What the model makes of its own mark of absence, else the training mean or the commonest category."""
    absent = model._encoder(model._empty_row())[0].astype(np.float64)
    for position, (name, columns) in enumerate(model.layout.slices.items()):
        spec, present = model.inputs[name], ~train.missing[:, position]
        marked = model.own.prepared(name).absent is not None or (isinstance(spec, NumberInput) and spec.mark_absent)
        if present.any() and not marked and not isinstance(spec, CategoryInput):
            absent[columns] = train.z[present, columns].mean(0, dtype=np.float64)
    return absent
