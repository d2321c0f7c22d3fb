"""What an image does behind the fusion layer, and maps that add up to it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from fusionlens.attribution.game import FeatureGame, feature_games, games, log_odds
from fusionlens.head import FeaturePredictor, InputPredictor
from fusionlens.heat_maps.layers import NoLayerError

_PATH_POINTS = 16
_STEEPEST = 0.25  # slope of the probability against the log-odds
_LEAST_SHARE_OF_SLOPE = 0.25
_SLIGHT = 0.05  # a change in log-odds that is too small to divide by


@dataclass(frozen=True)
class Effects:
    """An image's effect on each of some rows. All are (rows,).

    Attributes:
        contributions: its Shapley value, as a probability.
        explained: the class that is explained.
        changes: how far it moves that class's log-odds from an average image's, with the row's other inputs held.
        slopes: the probability's mean slope against the log-odds, between the average patient and the row.
    """

    contributions: np.ndarray
    explained: np.ndarray
    changes: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, head: InputPredictor, z: np.ndarray, name: str, contributions: np.ndarray) -> "Effects":
        """The effects of input `name` on the checked rows `z`, given its `contributions`."""
        parts = []
        for game in games(head, z, "input"):
            others = torch.as_tensor(~head.layout.mask([name])[None], device=game.full.device)
            without_image = game.mirrored(others)[0][:, 0]
            ends = [game.target, game.full, game.empty, without_image]
            parts.append(torch.stack([end.double().cpu() for end in ends]).numpy())
        explained, full, empty, without_image = np.concatenate(parts, axis=1)
        path = expit(np.linspace(empty, full, _PATH_POINTS))
        slopes = (path * (1 - path)).mean(0)
        return cls(np.asarray(contributions, np.float64), explained.astype(np.int64), full - without_image, slopes)

    def maps(self, evidence: np.ndarray) -> np.ndarray:
        """Evidence in log-odds (rows, height, width) as maps that add up to the contributions.

        The evidence is converted at the rate of the contribution to the change in log-odds, or where that change is
        slight at the probability's own slope. What no position accounts for is spread evenly, and so moves no peak.
        """
        rates = (self.contributions * self.changes + _SLIGHT**2 * self.slopes) / (self.changes**2 + _SLIGHT**2)
        rates = rates.clip(_LEAST_SHARE_OF_SLOPE * self.slopes, _STEEPEST)
        maps = evidence * rates[:, None, None].astype(np.float32)
        remainders = self.contributions - maps.sum((1, 2), dtype=np.float64)
        maps += (remainders / (maps.shape[1] * maps.shape[2]))[:, None, None].astype(np.float32)
        return maps


def directions(head: FeaturePredictor, z: np.ndarray, name: str) -> Tensor:
    """The log-odds that a unit of each of an image's fusion columns is worth, for checked rows: (rows, its width).

    It is the mean gradient on the way from an average image to the row's own, whose other inputs keep their values.
    The gradient at the row alone would be zero where the head is saturated.

    Raises:
        NoLayerError: if the head has no gradient.
    """
    return torch.cat([_mean_gradient(game, head.layout.slices[name]) for game in feature_games(head, z)])


def _mean_gradient(game: FeatureGame, columns: slice) -> Tensor:
    shares = (torch.arange(_PATH_POINTS).to(game.z)[:, None, None] + 0.5) / _PATH_POINTS
    points = game.z.repeat(_PATH_POINTS, 1, 1)
    points[..., columns] = torch.lerp(game.baseline[columns], game.z[:, columns], shares)
    targets = game.target.repeat(_PATH_POINTS)

    def explained_odds(logits: Tensor, rows: slice) -> Tensor:
        return log_odds(logits[:, None], targets[rows])[:, 0]

    slopes = game.evaluator.slopes(points.flatten(0, 1), explained_odds)
    if slopes is None:
        raise NoLayerError("the model has no gradient")
    return slopes[1].view_as(points)[..., columns].mean(0)
