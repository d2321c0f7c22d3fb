"""A model up to its cut. Every batch checks that its features and the rest of the model reproduce the output."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from fusionlens.errors import InputError
from fusionlens.head.faults import is_machine_fault
from fusionlens.head.feature_file import FeatureFile
from fusionlens.head.fusion_head import FusionHead
from fusionlens.head.layout import MAX_COLUMNS, Layout
from fusionlens.head.outputs import Select, prediction_in
from fusionlens.head.rows import as_array
from fusionlens.head.splitting.arguments import Arguments, Feeding
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.cut import At, Cut, CutError, Entrance, NoMeetingError, row_axes, run_and_cut
from fusionlens.head.splitting.endings import Ending
from fusionlens.head.splitting.replay import Replay
from fusionlens.head.splitting.reproduction import check_reproduction, same_outputs
from fusionlens.head.splitting.survey import Survey
from fusionlens.head.splitting.whole import WholeModel
from fusionlens.head.wide_head import WideHead


@dataclass(frozen=True)
class Encoded:
    """Patient data: rows at the cut, with the model's own outputs (rows, outputs) and what their batches said."""

    z: Any  # a matrix (rows, columns), or for a wide encoder a `FeatureFile`
    outputs: np.ndarray
    y: np.ndarray | None
    patients: np.ndarray | None


class Encoder:
    """A model up to its cut.

    Args:
        at: as for `split_model`.
        example: a batch.
        select, target: as for `prediction_in`.
        whole: whether to cut nowhere, so that the features are the inputs themselves and `rest` is the whole model.
        feeding: how the batch's tensors make up inputs; by default, each is one.
        ending: how the model ends, if that is known already.

    Attributes:
        rest: the model after the cut, which gives its prediction (rows, outputs).
        inputs: the names of each argument's tensors.
        select: as given, or else the path of what is plainly the prediction.
        widths: the number of fusion columns of each input; empty if the columns cannot be traced to separate inputs.
        width: the number of all fusion columns.
        coded: the inputs that the model is given as one integer a row.
        codes: the fusion columns that hold integers, lengths or a mask.
        ends_in_probability: whether the prediction comes from a sigmoid or a softmax.
        may_mix_rows: False if a few rows were seen to give the same output in other company.

    Raises:
        CutError: if the model cannot be cut at `at`.
    """

    rest: Replay | WholeModel

    def __init__(
        self,
        model: nn.Module,
        at: At,
        example: Call | Arguments,
        *,
        select: Select = None,
        target: int | None = None,
        whole: bool = False,
        feeding: Feeding | None = None,
        ending: Ending | None = None,
    ) -> None:
        self.model = model
        self.at: Any = at
        self.whole = whole
        self.feeding = feeding or Feeding()
        batch = self.arguments(example) if isinstance(example, Call) else example
        ending = ending or Ending.of(model, batch, select, target)
        self.select = ending.select
        self.ends_in_probability = ending.is_probability
        self._precision = ending.precision
        self.read = partial(prediction_in, select=self.select, target=target)
        self.inputs = self.feeding.inputs(list(batch.tensors))
        integers = {name for name, one in batch.tensors.items() if not one.is_floating_point() and one[0].numel() == 1}
        self._integer_inputs = {name for name, members in self.inputs.items() if integers.issuperset(members)}
        is_code = self._run_whole(batch) if whole else self._cut(batch)
        self.width = len(is_code)
        self.codes = tuple(np.flatnonzero(is_code).tolist())
        self.has_own_widths = True

    @property
    def wide(self) -> bool:
        """Whether the head is a `WideHead`."""
        return self.whole or self.width > MAX_COLUMNS

    def arguments(self, call: Call) -> Arguments:
        return Arguments.of(self.model, call, self.feeding)

    def __call__(self, call: Call) -> np.ndarray:
        """The fusion features of one batch: (rows, columns)."""
        return self.run(self.arguments(call))[0]

    def run(self, batch: Arguments) -> tuple[np.ndarray, tuple[int, ...], np.ndarray]:
        """One batch's features (rows, columns), each input's width in them, and the prediction (rows, outputs)."""
        if len(batch) == 1 and not (self.whole and batch.one_by_one):  # `squeeze()` would take the rows' axis too
            z, widths, outputs = self.run(batch.take([0, 0]))
            return z[:1], widths, outputs[:1]
        if isinstance(self.rest, WholeModel):
            features, widths = self.rest.flattened(batch.placed(self.model))
            output = batch.predict(self.model, self.read)
            rest: nn.Module = self.rest.for_widths(widths)
        else:
            cut = self.cut_of(batch)
            features, output, rest = cut.take_features(), cut.output, self.rest
        if not self.whole or not self.has_own_widths:
            widths = tuple(self.widths.values())
        if not output.isfinite().all():
            raise InputError("The model gives NaN or infinite values. Fill in absent inputs first, as in training.")
        if not self.whole and not features.isfinite().all():
            raise CutError("The model gives NaN or infinite features at the cut.")
        check_reproduction(rest, features, output, self._precision, strictly=False)
        return features.cpu().numpy(), widths, as_array(output)

    def rows(self, batch: Arguments) -> np.ndarray | FeatureFile:
        """One batch's features, as the head takes them."""
        z, widths, _ = self.run(batch)
        return FeatureFile.of(z, widths) if self.wide else z

    def features(self, batch: Arguments) -> np.ndarray:
        """The features of a batch that may be made up, without any check."""
        if isinstance(self.rest, WholeModel):
            return self.rest.flattened(batch)[0].cpu().numpy()
        return self.cut_of(batch).take_features().cpu().numpy()

    def encode(self, calls: Iterable[Call]) -> Encoded:
        """All these batches. A wide encoder writes their features to disk as they come."""
        # As Python numbers: small arrays that outlive their batch would keep the heap around them from being reused.
        outputs: list[list[float]] = []
        y: list[Any] = []
        patients: list[Any] = []

        def batches() -> Iterator[tuple[np.ndarray, tuple[int, ...]]]:
            for call in calls:
                z, widths, output = self.run(self.arguments(call))
                if outputs and output.shape[1] != len(outputs[0]):
                    raise InputError(
                        "The number of the model's outputs differs between batches. Say with `select` which is the "
                        "prediction, such as `lambda out: out[:, -1]` for the last step of a sequence."
                    )
                outputs.extend(output.tolist())
                if call.y is not None:
                    y.extend(np.atleast_1d(as_array(call.y)).tolist())
                if call.patients is not None:
                    patients.extend(np.atleast_1d(as_array(call.patients)).tolist())
                yield z, widths
            if not outputs:
                raise InputError("`loader` gave no batch.")

        z = FeatureFile.written(batches()) if self.wide else np.concatenate([z for z, _ in batches()])
        return Encoded(z, np.array(outputs), np.array(y) if y else None, np.array(patients) if patients else None)

    def name_columns(self, widths: Mapping[str, int]) -> None:
        """Divide the columns among other inputs than the model's arguments."""
        self.widths = dict(widths)
        self.has_own_widths = False

    def head(self, train: Any, inputs: Mapping[str, int], categorical: Iterable[str], **options: Any) -> Any:
        """`rest` as a `FusionHead`, whose arguments these are, or a `WideHead`. Codes are never averaged or nudged."""
        layout = Layout.of(inputs, categorical, wide=self.wide)
        if options.get("absent") is None and (self.codes or self.wide):
            absent = self.typical(train, layout)
            options["absent"] = absent if self.wide else np.concatenate(absent)
        if not self.wide:
            head = FusionHead(self.rest, inputs, train, categorical=layout.categorical, **options)
            head.moments = replace(head.moments, codes=self.codes)
            return head
        if isinstance(self.rest, WholeModel) and self.has_own_widths:
            options["for_widths"] = self.rest.for_widths
        return WideHead(self.rest, inputs, train, categorical=layout.categorical, **options)

    def typical(self, train: Any, layout: Layout) -> list[np.ndarray]:
        """What stands for each input when it is absent, from the training rows' features."""
        features = train if isinstance(train, FeatureFile) else FeatureFile.of(train, layout.widths)
        is_code = np.isin(np.arange(self.width), self.codes)
        typical = []
        for position, (name, columns) in enumerate(layout.slices.items()):
            discrete = is_code[columns]
            if isinstance(self.rest, WholeModel) and self.has_own_widths:
                discrete = self.rest.discrete(name, features.usual_width(position))
            typical.append(features.typical(position, discrete, name in layout.categorical))
        return typical

    def _run_whole(self, batch: Arguments) -> np.ndarray:
        """Set the encoder up to cut nowhere, and say which columns are codes."""
        order = [*(self.at if isinstance(self.at, Mapping) else ()), *self.inputs]
        inputs = {name: self.inputs[name] for name in order}
        self.rest = rest = WholeModel(self.model, batch, inputs, self.feeding, self.read)
        self.widths = dict(zip(inputs, rest.widths, strict=True))
        examples = batch.examples()
        features, _ = rest.flattened(examples.placed(self.model))
        output = examples.predict(self.model, self.read)
        if output.isfinite().all():  # else `run` says what is wrong
            check_reproduction(rest, features, output, self._precision, strictly=True)
        self.may_mix_rows = True
        self.coded = [name for name in inputs if name in self._integer_inputs]
        return np.concatenate([rest.discrete(name, width) for name, width in self.widths.items()])

    def _cut(self, batch: Arguments) -> np.ndarray:
        """Set the encoder up to cut at `at`, and say which columns are codes."""
        if not self.can_be_watched(batch):
            raise CutError("A model has no cut if it is TorchScript, or takes only one row at a time.")
        examples = batch.examples()
        try:
            cut = run_and_cut(self.model, self.at, examples, self.feeding, self.read)
        except NoMeetingError as only:
            names = self.at or dict.fromkeys([*self.feeding.shown, only.name])
            self.at = {**names, only.name: self._last_entrance(examples)}
            cut = run_and_cut(self.model, self.at, examples, self.feeding, self.read)
        twin = run_and_cut(self.model, self.at, batch.examples(more=2), self.feeding, self.read)
        self._axes = row_axes(cut, twin)
        for node, axis in zip(cut.nodes, self._axes, strict=True):
            node.axis = axis
        self._shapes = [node.row_shape for node in cut.nodes]
        self.widths = cut.widths
        self.sources = {name: frozenset().union(*(n.sources for n in nodes)) for name, nodes in cut.branches.items()}
        self.coded = [name for name, sources in self.sources.items() if sources <= self._integer_inputs]
        self.inspected = {name for node in cut.recording.inspected if not node.is_companion for name in node.sources}
        shared_rows = np.searchsorted(batch.example_rows(more=2), batch.example_rows())
        self.may_mix_rows = not torch.allclose(twin.output[shared_rows], cut.output, rtol=1e-5, atol=1e-6)
        features = cut.take_features()
        self.rest = Replay(cut, twin, features.dtype)
        if features.isfinite().all() and cut.output.isfinite().all():  # else `run` says what is wrong
            check_reproduction(self.rest, features, cut.output, self._precision, strictly=True)
        is_code = [node.is_companion or not node.dtype.is_floating_point for node in cut.nodes]
        return np.repeat(is_code, [node.width for node in cut.nodes])

    def can_be_watched(self, batch: Arguments) -> bool:
        """Whether the model's operations on several rows can be recorded, as any cut needs."""
        if isinstance(self.model, torch.jit.ScriptModule):
            return False
        if not batch.one_by_one:
            return True
        examples = batch.examples()
        try:
            together = replace(examples, one_by_one=False).predict(self.model, self.read)
        except Exception as error:  # the user's code may raise anything
            if is_machine_fault(error):
                raise
            return False
        return same_outputs(together, examples.predict(self.model, self.read), self._precision, strictly=True)

    def _last_entrance(self, examples: Arguments) -> Entrance:
        """Where to cut a model with one input: before its last dense layer."""
        entrances = Survey.of(self.model, examples, self.feeding, self.read).entrances
        dense = [module for name in entrances if isinstance(module := self.model.get_submodule(name), nn.Linear)]
        if not dense:
            raise CutError("The model has one input, and no dense layer that all of it passes.")
        return Entrance(dense[-1])

    def cut_of(self, batch: Arguments) -> Cut:
        """One pass on a batch of several rows, with the tensors at the cut."""
        cut = run_and_cut(self.model, self.at, batch, self.feeding, self.read)
        for node, axis in zip(cut.nodes, self._axes, strict=False):
            node.axis = axis
        has_rows = all(node.shape[node.axis : node.axis + 1] == (len(batch),) for node in cut.nodes)
        if not has_rows or [node.row_shape for node in cut.nodes] != self._shapes:
            raise CutError("The shape at the cut differs between batches, as that of a padded sequence does.")
        return cut
