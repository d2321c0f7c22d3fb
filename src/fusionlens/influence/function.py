"""The influence of training row j on a new row: g_new' (H + damping I)^-1 g_j.

g is the gradient of a row's cross-entropy, and H the Gauss-Newton matrix of the mean training loss (Koh and Liang,
2017, with the sign turned). Relative influence divides by sqrt(g_j' (H + damping I)^-1 g_j) (Barshan et al., 2020).
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from fusionlens.errors import InputError
from fusionlens.head import FusionHead
from fusionlens.head.dense import product
from fusionlens.head.rows import as_labels
from fusionlens.influence.anchors import Anchors
from fusionlens.influence.curvature import Curvature
from fusionlens.influence.gradients import AsModule, Batch, Gradients, margins
from fusionlens.influence.parameters import LastLayers
from fusionlens.progress import progress
from fusionlens.stats.metrics import predict

KEPT_VALUES = 2**27  # up to this many values, the training rows' gradients are kept rather than made again
QUERY_VALUES = 2**24
MAX_SCORES = 2**30

Kind = Literal["raw", "relative"]


class Influence:
    """How much each training row lowers a new row's loss. Fit once, query often.

    Args:
        module: a PyTorch classifier, or a `FusionHead` around one. It is read in evaluation mode and left unchanged.
        x_train: the rows that it learned from: an array, or a tuple or mapping of arrays for several inputs.
        y_train: their classes, from 0.
        damping: added to the curvature. For a model trained with a penalty of w/2 |parameters|², w is exact.
        output: what `module` returns. A `FusionHead` knows this itself.
        last_layers: hold all but this many layers fixed; "auto" takes as many as the exact solve allows.
        missing: for a `FusionHead`, the inputs that the rows truly lack.

    Example:
        >>> influence = Influence(module, x_train, y_train)  # doctest: +SKIP
        >>> influence.anchors(x_new, k=5).rows  # doctest: +SKIP
    """

    def __init__(
        self,
        module: nn.Module | FusionHead,
        x_train: Any,
        y_train: Any,
        *,
        damping: float = 0.01,
        output: Literal["logits", "probabilities"] = "logits",
        last_layers: LastLayers = None,
        missing: Any = None,
    ) -> None:
        if not 0 < damping < np.inf:
            raise InputError(f"`damping` must be a positive number, not {damping}.")
        self._head = module if isinstance(module, FusionHead) else None
        network, declared = (self._head.module, self._head.output) if self._head else (module, output)
        if self._head and self._head.network.takes == "tensor" and not isinstance(network, nn.Module):
            network = AsModule(self._head.network)
        self._gradients = Gradients(network, declared, self._filled(x_train, missing), last_layers)
        self._x = self._gradients.train
        self._y = self._labels(y_train, len(self._x))
        self._margins = margins(self._gradients.logits(self._x).double(), self._y)
        self._kept = list(self._training_blocks()) if len(self._x) * self._gradients.size <= KEPT_VALUES else None
        self._curvature = Curvature(self._curvature_factors, damping)

    @property
    def parameters(self) -> dict[str, int]:
        """The size of each parameter that the influence is taken over."""
        return {name: self._gradients.state[name].numel() for name in self._gradients.names}

    def scores(self, x: Any, y: Any = None, *, kind: Kind = "raw", missing: Any = None) -> np.ndarray:
        """The influence of every training row: (new rows, training rows). Positive helps.

        Leaving out row j raises the new row's loss by about its raw score over the number of training rows.
        Without `y`, each new row's label is its predicted class.
        """
        new, labels, weights = self._query(x, y, missing)
        if len(new) * len(self._x) > MAX_SCORES:
            raise InputError(
                f"{len(new):,} by {len(self._x):,} scores are more than the limit of {MAX_SCORES:,}. "
                "Pass fewer rows at a time, or use `anchors`, which keeps only the most influential."
            )
        scores = torch.empty(len(new), len(self._x), dtype=self._gradients.dtype)
        for rows, solved in self._solved(new, labels):
            for span, block in self._products(solved * weights[rows, None].to(solved.dtype), kind):
                scores[rows, span] = block
        return scores.numpy()

    def anchors(self, x: Any, y: Any = None, *, k: int = 5, kind: Kind = "relative", missing: Any = None) -> Anchors:
        """The `k` most influential training rows of each new row, in bounded memory.

        Raw influence favours the outliers that the model fits worst, so the default here is relative influence.
        """
        if k < 1:
            raise InputError("`k` must be at least 1.")
        new, labels, weights = self._query(x, y, missing)
        found = [self._best(solved, k, kind) for _, solved in self._solved(new, labels)]
        values, rows = (torch.cat(parts) for parts in zip(*found, strict=True))
        return Anchors(*(part.cpu().numpy() for part in (rows, values * weights[:, None], self._y[rows])))

    def counterfactual(self, x: Any, y: Any = None, *, rows: Any, missing: Any = None) -> Any:
        """Which change to past patients would move one new row's loss most.

        The gradient of the raw influence of the training rows at positions `rows` with respect to their own features,
        laid out as `x`: an entry for each of `rows`. Integer inputs get NaN. Raising a feature by d, and training
        again, lowers the new row's loss by about d times its entry over the number of training rows.
        """
        new, labels, weights = self._query(x, y, missing)
        chosen = np.atleast_1d(rows).tolist()
        if len(new) != 1 or not chosen or not all(isinstance(j, int) and 0 <= j < len(self._x) for j in chosen):
            raise InputError(f"A counterfactual takes one new row, and `rows` from 0 to {len(self._x) - 1}.")
        ((_, solved),) = self._solved(new, labels)
        past = self._x[chosen]
        found = self._gradients.of_inputs(past, self._y[chosen], solved[0])
        slopes = {
            key: (found[key].double() * weights[0]).cpu().numpy() if key in found else np.full(values.shape, np.nan)
            for key, values in past.arguments.items()
        }
        return slopes if isinstance(x, Mapping) else tuple(slopes.values()) if isinstance(x, tuple) else slopes[0]

    def _filled(self, x: Any, missing: Any) -> Any:
        if self._head is None and missing is not None:
            raise InputError("`missing` needs a FusionHead, which knows what the model receives for an absent input.")
        return x if self._head is None else self._head.rows(x, missing=missing).z

    def _labels(self, y: Any, count: int) -> Tensor:
        return torch.tensor(as_labels(y, count, self._gradients.classes), device=self._gradients.device)

    def _query(self, x: Any, y: Any, missing: Any) -> tuple[Batch, Tensor, Tensor]:
        """New rows, their labels, and the weights that turn the gradients of their margins into those of their loss."""
        new = self._gradients.batch(self._filled(x, missing))
        logits = self._gradients.logits(new).double()
        if y is None:
            threshold = self._head.threshold if self._head and self._gradients.classes == 2 else 0.5
            if isinstance(threshold, str):
                raise InputError("This head chooses its threshold on held-out rows: pass its calls as `y`.")
            y = predict(logits.cpu().numpy(), threshold)
        labels = self._labels(y, len(new))
        return new, labels, margins(logits, labels).sigmoid()

    def _training_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        for span in self._gradients.spans(len(self._x)):
            yield span, self._gradients.of_margins(self._x[span], self._y[span])

    def _curvature_factors(self) -> Iterator[Tensor]:
        count = len(self._x)
        if self._gradients.classes == 2:  # the margin is the log-odds up to its sign, so its gradients serve again
            spread = (self._margins.sigmoid() * (-self._margins).sigmoid() / count).sqrt().to(self._gradients.dtype)
            yield from (block * spread[span, None] for span, block in self._kept or self._training_blocks())
        else:
            for span in self._gradients.spans(count):
                yield from (block / count**0.5 for block in self._gradients.curvature_factors(self._x[span]))

    @cached_property
    def _relative_weights(self) -> Tensor:
        blocks = self._kept or self._training_blocks()
        lengths = torch.cat([self._curvature.whiten(block).norm(dim=1) for _, block in blocks])
        return torch.where(lengths > 0, 1 / lengths, 0)

    def _solved(self, new: Batch, labels: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """A^-1 times the gradients of new rows' margins, in groups that are worth a pass over the training rows."""
        step = max(1, QUERY_VALUES // max(self._gradients.size, min(self._gradients.chunk, len(self._x))))
        for start in progress(range(0, len(new), step), "Influence"):
            rows = slice(start, start + step)
            x, y = new[rows], labels[rows]
            parts = [self._gradients.of_margins(x[span], y[span]) for span in self._gradients.spans(len(x))]
            yield rows, self._curvature.solve(torch.cat(parts))

    def _products(self, solved: Tensor, kind: Kind) -> Iterator[tuple[slice, Tensor]]:
        if kind not in ("raw", "relative"):
            raise InputError(f'Unknown kind of influence {kind!r}. Choose "raw" or "relative".')
        weights = (self._margins.sigmoid() if kind == "raw" else self._relative_weights).to(solved.dtype)
        for span, block in self._kept or self._training_blocks():
            yield span, product(solved, block.to(solved.dtype)).mul_(weights[span])

    def _best(self, solved: Tensor, k: int, kind: Kind) -> tuple[Tensor, Tensor]:
        best, rows = solved[:, :0], solved[:, :0].long()
        for span, block in self._products(solved, kind):
            values, places = block.topk(min(k, block.shape[1]))
            best, rows = torch.cat([best, values], 1), torch.cat([rows, places + span.start], 1)
            best, order = best.topk(min(k, best.shape[1]))
            rows = rows.gather(1, order)
        return best, rows
