"""The properties of a row on which its reliability can be read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logit

from fusionlens.errors import InputError
from fusionlens.reliability.curve import Curve
from fusionlens.reliability.curves import band_by_call, of_call, position
from fusionlens.reliability.embedding import Embedding
from fusionlens.reliability.held_out import HeldOut, ModelOutputs
from fusionlens.reliability.logistic import fit_logistic
from fusionlens.reliability.novelty import Whitener

DEFAULT = "probability"
SCORES = {
    "probability": "Model's log-odds",
    "mahalanobis": "Mahalanobis distance",
    "cosine": "Cosine similarity",
    "umap": "Distance in UMAP",
    "class_distance": "Lead of the called class's centre",
    "combined": "Combined score",
}
_FOLDS = 5

Property = Callable[[ModelOutputs], np.ndarray]


def check_score(name: str | None) -> str:
    if name is not None and name not in SCORES:
        raise InputError(f"Unknown reliability score {name!r}. Choose one of: {', '.join(SCORES)}.")
    return name or DEFAULT


@dataclass(frozen=True)
class ScoreCurves:
    measure: Property
    curves: tuple[Curve, ...]  # one a call; or, for the probability of two classes, one of the risk

    def band_at(self, values: np.ndarray, calls: np.ndarray) -> np.ndarray:
        """The chance that each call is right, and its band: (3, rows)."""
        if len(self.curves) == 1:
            return of_call(self.curves[0].band(values), calls)
        return band_by_call(self.curves, values, calls)

    def band(self, cases: ModelOutputs) -> np.ndarray:
        return self.band_at(self.measure(cases), cases.calls)


class ScoreFitter:
    """Fits any score's curves on held-out rows. What depends on the training rows alone is worked out once."""

    def __init__(self, held_out: HeldOut, seed: int = 0) -> None:
        self.held_out, self.head, self.seed = held_out, held_out.head, seed

    def fit(self, name: str, cases: ModelOutputs, chosen: np.ndarray) -> ScoreCurves:
        """`cases` are the held-out rows at the positions `chosen`."""
        if name == "probability" and self.head.classes == 2:
            risk = self.held_out.curve(position(cases.logits), self.held_out.y[chosen] == 1, chosen)
            return ScoreCurves(self._probability, (risk,))
        measure, values = self._property(name, cases, chosen)
        return ScoreCurves(measure, self.held_out.curves_by_call(values, cases.calls, chosen))

    def notes(self, name: str) -> list[str]:
        moments = self.head.moments
        if name == "cosine" and np.linalg.norm(moments.mean) < 0.1 * np.sqrt(np.trace(moments.covariance)):
            return [
                "The features are centred: their training mean is near zero, so cosine similarity to it says little."
            ]
        return []

    def _property(self, name: str, cases: ModelOutputs, chosen: np.ndarray) -> tuple[Property, np.ndarray]:
        """The property, and its values for the held-out rows as if each were new."""
        if name == "class_distance":
            return self._fit_centres(cases, self.held_out.y[chosen])
        if name == "combined":
            return self._fit_combination(cases, chosen)
        plain = {"probability": self._probability, "mahalanobis": self._mahalanobis, "cosine": self._cosine}
        measure = plain.get(name, self._umap)
        return measure, measure(cases)

    @cached_property
    def _whiten(self) -> Whitener:
        return Whitener(self.head.moments)

    @cached_property
    def _embedding(self) -> Embedding:
        return Embedding(self.held_out.rows.z if self.head.train is None else self.head.train, self.seed)

    def _probability(self, cases: ModelOutputs) -> np.ndarray:
        return position(cases.logits)

    def _mahalanobis(self, cases: ModelOutputs) -> np.ndarray:
        return self._whiten.distances(cases.z)[:, 0]

    def _cosine(self, cases: ModelOutputs) -> np.ndarray:
        z, centre = cases.z.astype(np.float64), self.head.moments.mean
        return z @ centre / np.maximum(np.linalg.norm(z, axis=1) * np.linalg.norm(centre), 1e-300)

    def _umap(self, cases: ModelOutputs) -> np.ndarray:
        return self._embedding.distance(cases.z)

    def _fit_centres(self, cases: ModelOutputs, y: np.ndarray) -> tuple[Property, np.ndarray]:
        """Class-wise distance (Lee and others 2018): how much nearer the called class's centre is than any other."""
        white, member = self._whiten(cases.z), y == np.c_[: self.head.classes]
        sizes = member.sum(1)
        centres = member @ white / np.maximum(sizes, 1)[:, None]
        # A row pulls its own centre towards itself; this is its distance from the centre of the others.
        squares = cdist(white, centres, "sqeuclidean") * np.where(member.T, sizes / np.maximum(sizes - 1, 1), 1) ** 2
        return partial(self._class_distance, centres), _lead(squares, cases.calls)

    def _class_distance(self, centres: np.ndarray, cases: ModelOutputs) -> np.ndarray:
        return _lead(cdist(self._whiten(cases.z), centres, "sqeuclidean"), cases.calls)

    def _fit_combination(self, cases: ModelOutputs, chosen: np.ndarray) -> tuple[Property, np.ndarray]:
        """A logistic regression of being right on the probability curve and the three distances that need no map."""
        y, probability = self.held_out.y[chosen], self.fit("probability", cases, chosen)
        class_distance, lead = self._fit_centres(cases, y)
        terms = self._terms(probability, cases, lead)
        centre, scale = np.r_[0, terms[:, 1:].mean(0)], np.r_[1, terms[:, 1:].std(0) + 1e-12]
        design, fold = (terms - centre) / scale, self.held_out.bootstrap.units[chosen] % _FOLDS
        used = (fold != np.c_[: _FOLDS + 1]).astype(float)  # the last fit uses every row
        precision = np.tile([1e-2, 1e-2, 10, 10, 10], (len(used), 1))
        weights = fit_logistic(design[None], used * (cases.calls == y), used, precision).coefficients
        measure = partial(self._combined, probability, class_distance, centre, weights[-1] / scale)
        return measure, (design * weights[fold]).sum(1)

    def _combined(
        self,
        probability: ScoreCurves,
        class_distance: Property,
        centre: np.ndarray,
        weights: np.ndarray,
        cases: ModelOutputs,
    ) -> np.ndarray:
        return (self._terms(probability, cases, class_distance(cases)) - centre) @ weights

    def _terms(self, probability: ScoreCurves, cases: ModelOutputs, lead: np.ndarray) -> np.ndarray:
        odds = logit(probability.band(cases)[0].clip(1e-6, 1 - 1e-6))
        return np.c_[np.ones(len(odds)), odds, np.log1p(self._mahalanobis(cases)), self._cosine(cases), lead]


def _lead(squares: np.ndarray, calls: np.ndarray) -> np.ndarray:
    called = calls[:, None] == np.arange(squares.shape[1])
    return (np.where(called, np.inf, squares).min(1) - squares[called]) / 2
