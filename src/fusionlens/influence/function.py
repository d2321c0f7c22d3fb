"""The influence of training row j on a new row: g_new' (H + damping I)^-1 g_j.

g is the gradient of a row's cross-entropy, and H the Gauss-Newton matrix of the mean training loss (Koh and Liang,
2017, with the sign turned). Relative influence divides by sqrt(g_j' (H + damping I)^-1 g_j) (Barshan et al., 2020).
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
from fusionlens.influence.gradients import Arguments, Gradients, HeadModule, margins
from fusionlens.influence.parameters import LastLayers
from fusionlens.progress import progress
from fusionlens.stats.metrics import predict
from fusionlens.stats.operating_point import OperatingPoint

KEPT_VALUES = 2**27  # up to this many values, the training rows' gradients are kept rather than made again
QUERY_VALUES = 2**24  # bounds the memory of a group of new rows
MAX_SCORES = 2**30

InfluenceKind = Literal["raw", "relative"]


@dataclass(frozen=True)
class _NewRows:
    x: Arguments
    y: Tensor
    loss_weights: Tensor  # turn the gradient of a row's margin into that of its loss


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

    Raises:
        InputError: if the module has no parameters or too many, does not accept the rows, or has a curvature that
            cannot be inverted. Out of memory, and any fault in the module's own code, is raised as it is.

    Example:
        >>> x, y = torch.linspace(-2, 2, 8)[:, None], [0, 0, 0, 1, 0, 1, 1, 1]
        >>> module = nn.Linear(1, 1)
        >>> _ = nn.init.ones_(module.weight), nn.init.zeros_(module.bias)
        >>> influence = Influence(module, x, y)
        >>> influence.parameters
        {'weight': 1, 'bias': 1}
        >>> influence.anchors([[2.0]], k=1).rows
        array([[7]])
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
        if isinstance(module, FusionHead):
            network, output = _module_of(module), module.output
        else:
            network = module
        self._gradients = Gradients(network, output, self._with_absent_filled(x_train, missing), last_layers)
        self._x = self._gradients.train
        self._y = self._labels(y_train, len(self._x))
        self._margins = margins(self._gradients.logits(self._x).double(), self._y)
        self._kept_blocks: list[tuple[slice, Tensor]] = []
        if len(self._x) * self._gradients.size <= KEPT_VALUES:
            self._kept_blocks = list(self._training_blocks())
        self._curvature = Curvature(self._curvature_factors, damping)

    @property
    def parameters(self) -> dict[str, int]:
        """The number of values in each parameter that the influence is taken over, by name."""
        return {name: self._gradients.state[name].numel() for name in self._gradients.names}

    def scores(self, x: Any, y: Any = None, *, kind: InfluenceKind = "raw", missing: Any = None) -> np.ndarray:
        """The influence of every training row on each new row.

        Leaving out a training row raises the new row's loss by about its raw score over the number of training rows.

        Args:
            x: the new rows, in the form of `x_train`.
            y: their classes. By default, the predicted ones.
            kind: "raw", or "relative" to divide by how much each training row moves the whole model.
            missing: for a `FusionHead`, the inputs that the new rows lack.

        Returns:
            An array (new rows, training rows). A positive score means that the training row helps.

        Raises:
            InputError: if the rows do not suit the model, or there would be more than 2³⁰ scores.

        Example:
            >>> x, y = torch.linspace(-2, 2, 8)[:, None], [0, 0, 0, 1, 0, 1, 1, 1]
            >>> module = nn.Linear(1, 1)
            >>> _ = nn.init.ones_(module.weight), nn.init.zeros_(module.bias)
            >>> influence = Influence(module, x, y)
            >>> np.sign(influence.scores([[2.0]], [1]))[0, 4:]  # of the rows near it, those of its class help
            array([-1.,  1.,  1.,  1.], dtype=float32)
        """
        new = self._new_rows(x, y, missing)
        if len(new.x) * len(self._x) > MAX_SCORES:
            raise InputError(
                f"{len(new.x):,} by {len(self._x):,} scores are more than the limit of {MAX_SCORES:,}. "
                "Pass fewer rows at a time, or use `anchors`, which keeps only the most influential."
            )
        scores = torch.empty(len(new.x), len(self._x), dtype=self._gradients.dtype)
        for new_span, solved in self._solved_gradients(new):
            weights = new.loss_weights[new_span, None].to(solved.dtype)
            for training_span, block in self._score_blocks(solved * weights, kind):
                scores[new_span, training_span] = block
        return scores.numpy()

    def anchors(
        self, x: Any, y: Any = None, *, k: int = 5, kind: InfluenceKind = "relative", missing: Any = None
    ) -> Anchors:
        """The `k` most influential training rows of each new row, in bounded memory.

        Args:
            x: the new rows, in the form of `x_train`.
            y: their classes. By default, the predicted ones.
            k: how many training rows to keep for each new row.
            kind: "relative", or "raw", which favours the outliers that the model fits worst.
            missing: for a `FusionHead`, the inputs that the new rows lack.

        Returns:
            The training rows' positions, influence and classes, the most influential first.

        Raises:
            InputError: if the rows do not suit the model, or `k` is less than 1.

        Example:
            >>> x, y = torch.linspace(-2, 2, 8)[:, None], [0, 0, 0, 1, 0, 1, 1, 1]
            >>> module = nn.Linear(1, 1)
            >>> _ = nn.init.ones_(module.weight), nn.init.zeros_(module.bias)
            >>> influence = Influence(module, x, y)
            >>> influence.anchors([[-2.0], [2.0]], k=2).rows
            array([[0, 1],
                   [7, 6]])
        """
        if k < 1:
            raise InputError("`k` must be at least 1.")
        new = self._new_rows(x, y, missing)
        score_groups, row_groups = [], []
        for _, solved in self._solved_gradients(new):
            top_scores, top_rows = self._top_scores(solved, k, kind)
            score_groups.append(top_scores)
            row_groups.append(top_rows)
        rows = torch.cat(row_groups)
        influence = torch.cat(score_groups) * new.loss_weights[:, None]
        return Anchors(rows.cpu().numpy(), influence.cpu().numpy(), self._y[rows].cpu().numpy())

    def counterfactual(self, x: Any, y: Any = None, *, rows: Any, missing: Any = None) -> Any:
        """Which change to past patients would move one new row's loss most.

        Args:
            x: one new row, in the form of `x_train`.
            y: its class. By default, the predicted one.
            rows: one position among the training rows, or several.
            missing: for a `FusionHead`, the inputs that the new row lacks.

        Returns:
            The gradient of those rows' raw influence with respect to their own features, laid out as `x`, with an
            entry for each of `rows`. Integer inputs get NaN. Raising a feature by d, and training again, lowers the
            new row's loss by about d times its entry over the number of training rows.

        Raises:
            InputError: if `x` is not one row that suits the model, or `rows` are not among the training rows.

        Example:
            >>> x, y = torch.linspace(-2, 2, 8)[:, None], [0, 0, 0, 1, 0, 1, 1, 1]
            >>> module = nn.Linear(1, 1)
            >>> _ = nn.init.ones_(module.weight), nn.init.zeros_(module.bias)
            >>> influence = Influence(module, x, y)
            >>> influence.counterfactual([[2.0]], rows=[6, 7]).shape
            (2, 1)
        """
        new = self._new_rows(x, y, missing)
        positions = np.atleast_1d(rows).tolist()
        in_range = all(isinstance(position, int) and 0 <= position < len(self._x) for position in positions)
        if len(new.x) != 1 or not positions or not in_range:
            raise InputError(f"A counterfactual takes one new row, and `rows` from 0 to {len(self._x) - 1}.")
        direction = self._curvature.solve(self._gradients.of_margins(new.x, new.y))[0]
        past = self._x[positions]
        slopes = {key: np.full(values.shape, np.nan) for key, values in past.tensors.items()}
        for key, gradient in self._gradients.of_inputs(past, self._y[positions], direction).items():
            slopes[key] = (gradient.double() * new.loss_weights[0]).cpu().numpy()
        if isinstance(x, Mapping):
            return slopes
        if isinstance(x, tuple):
            return tuple(slopes.values())
        return slopes[0]

    def _with_absent_filled(self, x: Any, missing: Any) -> Any:
        if self._head is not None:
            return self._head.rows(x, missing=missing).z
        if missing is not None:
            raise InputError("`missing` needs a FusionHead, which knows what the model receives for an absent input.")
        return x

    def _labels(self, y: Any, count: int) -> Tensor:
        return torch.tensor(as_labels(y, count, self._gradients.classes), device=self._gradients.device)

    def _new_rows(self, x: Any, y: Any, missing: Any) -> _NewRows:
        """Check a query's rows. Without `y`, their labels are their predicted classes."""
        arguments = self._gradients.arguments(self._with_absent_filled(x, missing))
        logits = self._gradients.logits(arguments).double()
        if y is None:
            threshold = self._head.threshold if self._head and self._gradients.classes == 2 else 0.5
            if isinstance(threshold, str | OperatingPoint):
                raise InputError("This head chooses its threshold on validation rows: pass its predictions as `y`.")
            y = predict(logits.cpu().numpy(), threshold)
        labels = self._labels(y, len(arguments))
        return _NewRows(arguments, labels, margins(logits, labels).sigmoid())

    def _training_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Each chunk of training rows, with the gradients of their margins: (rows, parameters)."""
        if self._kept_blocks:
            yield from self._kept_blocks
            return
        for span in self._gradients.spans(len(self._x)):
            yield span, self._gradients.of_margins(self._x[span], self._y[span])

    def _curvature_factors(self) -> Iterator[Tensor]:
        """Blocks F whose F'F add up to H."""
        count = len(self._x)
        if self._gradients.classes == 2:  # the margin is the log-odds up to its sign, so its gradients serve again
            variances = self._margins.sigmoid() * (-self._margins).sigmoid()
            weights = (variances / count).sqrt().to(self._gradients.dtype)
            for span, block in self._training_blocks():
                yield block * weights[span, None]
        else:
            for span in self._gradients.spans(count):
                for block in self._gradients.curvature_factors(self._x[span]):
                    yield block / count**0.5

    @cached_property
    def _relative_weights(self) -> Tensor:
        """1 / sqrt(g' A^-1 g) for the gradient g of each training row's margin, or 0 where there is no gradient."""
        lengths = torch.cat([self._curvature.whiten(block).norm(dim=1) for _, block in self._training_blocks()])
        return torch.where(lengths > 0, 1 / lengths, 0)

    def _solved_gradients(self, new: _NewRows) -> Iterator[tuple[slice, Tensor]]:
        """A^-1 times the gradients of new rows' margins, in groups that are worth a pass over the training rows."""
        training_chunk = min(self._gradients.chunk, len(self._x))
        group_size = max(1, QUERY_VALUES // max(self._gradients.size, training_chunk))
        for start in progress(range(0, len(new.x), group_size), "Influence"):
            group = slice(start, start + group_size)
            x, y = new.x[group], new.y[group]
            gradients = [self._gradients.of_margins(x[span], y[span]) for span in self._gradients.spans(len(x))]
            yield group, self._curvature.solve(torch.cat(gradients))

    def _score_blocks(self, solved: Tensor, kind: InfluenceKind) -> Iterator[tuple[slice, Tensor]]:
        """Each chunk of training rows, with its scores for the `solved` gradients: (new rows, chunk)."""
        if kind not in ("raw", "relative"):
            raise InputError(f'Unknown kind of influence {kind!r}. Choose "raw" or "relative".')
        weights = self._margins.sigmoid() if kind == "raw" else self._relative_weights
        weights = weights.to(solved.dtype)
        for span, block in self._training_blocks():
            yield span, product(solved, block.to(solved.dtype)).mul_(weights[span])

    def _top_scores(self, solved: Tensor, k: int, kind: InfluenceKind) -> tuple[Tensor, Tensor]:
        """The `k` highest scores for each of the `solved` gradients, and the training rows that have them."""
        top_scores = solved.new_empty(len(solved), 0)
        top_rows = top_scores.long()
        for span, block in self._score_blocks(solved, kind):
            block_scores, block_rows = block.topk(min(k, block.shape[1]))
            scores = torch.cat([top_scores, block_scores], 1)
            rows = torch.cat([top_rows, block_rows + span.start], 1)
            top_scores, order = scores.topk(min(k, scores.shape[1]))
            top_rows = rows.gather(1, order)
        return top_scores, top_rows


def _module_of(head: FusionHead) -> Any:
    """What `head` runs, as a module if it is a function around PyTorch modules."""
    if head.network.takes == "tensor" and not isinstance(head.module, nn.Module):
        return HeadModule(head.network)
    return head.module
