"""A middle stage of any PyTorch encoder, read by hooks while the encoder runs anyway.

An encoder's last features keep what tells its classes apart, and lose what a picture looks like: to them an inverted
film is an ordinary one. About a third of the way in, both are still there.

Stored norms name the stage that they were fitted on. If the rule that chooses it changes, they no longer apply.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fusionlens.head.faults import is_machine_fault
from fusionlens.inputs.file_groups import Arrays
from fusionlens.inputs.norms.features import MOST_FEATURES, evenly_chosen
from fusionlens.inputs.norms.norm import ENCODER

PROBE_ROWS = 2
_REDUCTION = 8  # of the picture's side, at the stage of a convolutional network
_PARTS = 2  # a side is pooled in so many parts, so that the features tell top from bottom
_LISTS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


@dataclass(frozen=True)
class Stage:
    """What the submodule `module` returns when a pass calls it for the `call`th time, from 0."""

    module: str
    call: int

    def __str__(self) -> str:
        return f"{ENCODER}{self.module} ({self.call + 1})"


@dataclass(frozen=True)
class Probed:
    """One stage's output for made-up rows."""

    features: np.ndarray
    side: int
    has_tokens: bool
    is_block: bool  # whether the module is one of a list, as a network's blocks are


def probe(network: nn.Module, run: Callable[[], Any]) -> dict[Stage, Probed]:
    """Every stage that holds a grid or tokens, in order, when `run` puts `PROBE_ROWS` rows through `network`."""
    modules = {name: module for name, module in network.named_modules() if name and _takes_hooks(module)}
    blocks = {id(child) for module in network.modules() if isinstance(module, _LISTS) for child in module.children()}
    calls: Counter[str] = Counter()
    stages = {}

    def look(name: str, module: nn.Module, _: Any, output: Any) -> None:
        tensor = _first_tensor(output)
        if tensor is not None and len(tensor) == PROBE_ROWS and (grid := _as_grid(tensor)) is not None:
            probed = Probed(_pooled(tensor), grid.shape[-1], tensor.ndim == 3, id(module) in blocks)
            stages[Stage(name, calls[name])] = probed
        calls[name] += 1

    with ExitStack() as hooks, torch.no_grad():
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(look, name)))
        run()
    return stages


def middle_stage(stages: dict[Stage, Probed], side: int) -> Stage | None:
    """Of the `stages` that pictures with this `side` pass, the one to check them at; None if there is none.

    That is the last block with at least an eighth of the side, or in a transformer the one a third of the way in.
    """
    blocks = [stage for stage in stages if stages[stage].is_block] or list(stages)
    with_tokens = [stage for stage in blocks if stages[stage].has_tokens]
    if 2 * len(with_tokens) > len(blocks):
        return with_tokens[(len(with_tokens) - 1) // 3]
    detailed = [stage for stage in blocks if stages[stage].side >= side // _REDUCTION]
    return detailed[-1] if detailed else next(iter(blocks), None)


def encoder_stage(encoder: Any, shape: tuple[int, ...]) -> tuple[Stage | None, int]:
    """The middle stage of an input kind's encoder, which takes arrays of this `shape`, and its number of features."""
    if not hasattr(encoder, "dry_run"):
        return None, 0
    stages = probe(encoder, lambda: encoder.dry_run((PROBE_ROWS, *shape)))
    stage = middle_stage(stages, shape[-1])
    return stage, stages[stage].features.shape[1] if stage else 0


def branch_stage(
    network: nn.Module, run: Callable[[dict[str, Tensor]], Any], tensors: dict[str, Tensor], name: str
) -> Stage | None:
    """In a network of several inputs, the middle of the stages that depend on the input `name` and on no other.

    Args:
        run: puts such `tensors`, of `PROBE_ROWS` rows each, through `network`.
    """
    noise = torch.rand(tensors[name].shape, generator=torch.Generator().manual_seed(0)).to(tensors[name])
    own_changed = tensors | {name: tensors[name] + noise}
    others = {other: one + 0.5 for other, one in tensors.items() if other != name and one.is_floating_point()}
    try:
        before, after, in_other_company = (
            probe(network, partial(run, inputs)) for inputs in (tensors, own_changed, own_changed | others)
        )
    except Exception as error:  # the user's code may refuse made-up values in any way
        if is_machine_fault(error):
            raise
        return None

    def is_same(stage: Stage, other: dict[Stage, Probed]) -> bool:
        return stage in other and np.allclose(after[stage].features, other[stage].features, 1e-3, 1e-5)

    own = {stage: after[stage] for stage in after if is_same(stage, in_other_company) and not is_same(stage, before)}
    return middle_stage(own, tensors[name].shape[-1])


class Tap:
    """Collects a stage's pooled features, a batch at a time, while it is `attached`."""

    def __init__(self, network: nn.Module, stage: Stage | None) -> None:
        self.network = network
        self.stage = stage
        self._calls = 0
        self._outputs: list[Tensor] = []

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as hooks:
            if self.stage is not None:
                hooks.enter_context(self.network.register_forward_pre_hook(self._start_pass))
                hooks.enter_context(self.network.get_submodule(self.stage.module).register_forward_hook(self._keep))
            yield

    def take(self, rows: int) -> np.ndarray | None:
        """The features (rows, width) of the batch that has just run; None if the stage did not get all its rows.

        A batch may have been run again to check it, and a single row may have been doubled.
        """
        outputs, self._outputs = self._outputs, []
        if not outputs or len(outputs[0]) != (PROBE_ROWS if rows == 1 and len(outputs[0]) > 1 else rows):
            return None
        return _pooled(outputs[0][:rows])

    def _start_pass(self, *_: Any) -> None:
        self._calls = 0

    def _keep(self, module: nn.Module, _: Any, output: Any) -> None:
        # Nothing is computed here, as the pass may be watched for its operations.
        if self.stage is not None and self._calls == self.stage.call and (tensor := _first_tensor(output)) is not None:
            self._outputs.append(tensor)
        self._calls += 1


class StageRows:
    """A stage's features for all rows of a cohort, filled in a batch at a time. They are NaN for the other rows."""

    def __init__(self, tap: Tap, rows: int) -> None:
        self.tap = tap
        self.rows = rows
        self._features: np.ndarray | None = None

    def fill(self, positions: np.ndarray) -> None:
        """Take the batch that has just run, which held the rows at these positions."""
        features = self.tap.take(len(positions))
        if features is not None:
            if self._features is None:
                self._features = np.full((self.rows, features.shape[1]), np.nan, np.float32)
            self._features[positions] = features

    @property
    def views(self) -> dict[str, Arrays]:
        """The features under the stage's name; nothing if no row had any."""
        return {} if self._features is None else {str(self.tap.stage): self._features}


def _takes_hooks(module: nn.Module) -> bool:
    return not isinstance(module, torch.jit.ScriptModule)


def _first_tensor(output: Any) -> Tensor | None:
    """A module's output; of several, the first."""
    first = output[0] if isinstance(output, tuple | list) and output else output
    return first if isinstance(first, Tensor) else None


def _as_grid(tensor: Tensor) -> Tensor | None:
    """Activations as (rows, channels, height, width); None if they have no positions."""
    if tensor.ndim == 3:  # tokens, of which any that stand for no patch come first
        side = isqrt(tensor.shape[1])
        tensor = tensor[:, tensor.shape[1] - side**2 :].unflatten(1, (side, side)).movedim(3, 1)
    elif tensor.ndim == 4 and tensor.shape[1] == tensor.shape[2] != tensor.shape[3]:
        tensor = tensor.movedim(3, 1)
    is_grid = tensor.ndim == 4 and tensor.is_floating_point() and min(tensor.shape[2:]) >= _PARTS
    return tensor if is_grid else None


def _pooled(tensor: Tensor) -> np.ndarray:
    """The mean of each channel in each quarter of the picture: (rows, up to `MOST_FEATURES`)."""
    grid = _as_grid(tensor.detach())
    assert grid is not None
    quarters = functional.adaptive_avg_pool2d(grid.float(), _PARTS).cpu().numpy()
    channels = evenly_chosen(quarters.shape[1], MOST_FEATURES // _PARTS**2)
    return quarters[:, channels].reshape(len(quarters), -1)
