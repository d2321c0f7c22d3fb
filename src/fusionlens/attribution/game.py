"""What is explained: F, the probability of the positive class, or with more classes of the row's predicted class."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fusionlens.errors import InputError
from fusionlens.head import FusionHead, Layout
from fusionlens.head.evaluation import Evaluator

By = Literal["input", "column"]

_BLOCK = 1 << 20  # feature values on the device at once


def owners(layout: Layout, by: str) -> np.ndarray:
    """For each column, the position of the player that it belongs to."""
    if by not in ("input", "column"):
        raise InputError(f"`by` must be 'input' or 'column', not {by!r}.")
    return layout.owner if by == "input" else np.arange(layout.width)


def by_input(values: np.ndarray, layout: Layout) -> np.ndarray:
    """Sum the last axis within each input."""
    return np.add.reduceat(values, [part.start for part in layout.slices.values()], axis=-1)


@dataclass(frozen=True)
class Game:
    """F on a block of rows, as a function of the players that keep their values. The others take the baseline."""

    evaluate: Evaluator
    z: Tensor  # (rows, columns)
    baseline: Tensor  # (columns,)
    owner: Tensor  # (columns,)
    target: Tensor  # (rows,), the class that is explained
    empty: Tensor  # (rows,), its log-odds at the baseline
    full: Tensor  # (rows,), its log-odds at the row

    def __len__(self) -> int:
        return len(self.z)

    @property
    def players(self) -> int:
        return int(self.owner[-1]) + 1

    def take(self, rows: Tensor | slice) -> "Game":
        return replace(self, z=self.z[rows], target=self.target[rows], empty=self.empty[rows], full=self.full[rows])

    def parts(self, variants: int) -> Iterator[tuple[slice, "Game"]]:
        """Runs of rows whose results for so many variants stay in the processor's cache."""
        step = max(1, (1 << (17 if self.z.is_cpu else 24)) // variants)
        for start in range(0, len(self), step):
            yield slice(start, start + step), self.take(slice(start, start + step))

    def odds(self, logits: Tensor) -> Tensor:
        """The log-odds of F, from logits (rows, variants, outputs)."""
        return log_odds(logits, self.target)

    def mirrored(self, keep: Tensor) -> tuple[Tensor, Tensor]:
        """The log-odds (rows, coalitions) with only the players in `keep` (coalitions, players), and without them."""
        inside, outside = self.evaluate.mirrored(self.z, self.baseline, keep[:, self.owner])
        return self.odds(inside), self.odds(outside)


def games(head: FusionHead, z: np.ndarray, by: str = "column") -> Iterator[Game]:
    """The rows, a block at a time."""
    evaluate = head.evaluator()
    baseline = evaluate.tensor(head.moments.baseline)
    owner = torch.as_tensor(owners(head.layout, by), device=baseline.device)
    at_baseline = evaluate.plain(baseline[None])
    step = max(1, _BLOCK // z.shape[1])
    for start in range(0, len(z), step):
        rows = evaluate.tensor(z[start : start + step])
        logits = evaluate.plain(rows)
        target = logits.argmax(1) if head.classes > 2 else torch.ones_like(logits[:, 0], dtype=torch.long)
        empty, full = log_odds(torch.stack([at_baseline.expand_as(logits), logits], 1), target).unbind(1)
        yield Game(evaluate, rows, baseline, owner, target, empty, full)


def log_odds(logits: Tensor, target: Tensor) -> Tensor:
    """Each row's `target` class against the rest, so that F is always a sigmoid."""
    if logits.shape[-1] == 1:
        return logits[..., 0]
    chosen = target[:, None, None].expand(-1, logits.shape[1], 1)
    return logits.gather(-1, chosen)[..., 0] - logits.scatter(-1, chosen, -torch.inf).logsumexp(-1)


def side(odds: Tensor) -> Tensor:
    """-1 where F is above a half, else 1: (rows, 1).

    Near 1, floating point cannot tell probabilities apart. `side * sigmoid(side * odds)` differs from F by a
    constant, and keeps every digit.
    """
    return 1 - 2 * (odds > 0).to(odds)[:, None]


def sigmoid_gap(high: Tensor, low: Tensor) -> Tensor:
    """sigmoid(high) - sigmoid(low), in double precision and without cancellation near 1."""
    sign = 1 - 2 * (low > 0).double()
    return sign * ((sign * high).sigmoid() - (sign * low).sigmoid())
