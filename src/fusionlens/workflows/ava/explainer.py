"""One network with its training rows, ready for questions about any row of the cohort."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens.cohort import Cohort
from fusionlens.influence import Anchors, Influence
from fusionlens.influence.explanations import aggregates, attributions
from fusionlens.influence.function import InfluenceKind
from fusionlens.models import FittedModel
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.thresholds import balanced_cut
from fusionlens.study import NumberInput
from fusionlens.workflows.ava.settings import AvaSettings


class Explainer:
    """Rows are positions in the cohort. Anchors are positions among `train`."""

    def __init__(self, model: FittedModel, cohort: Cohort, settings: AvaSettings, seed: int) -> None:
        self.model, self.cohort, self.settings, self.seed = model, cohort, settings, seed
        features = model.encode(cohort)
        self.z, self.missing, self.y = features.z, features.missing, cohort.table["label"].to_numpy(np.int64)
        self.train, validation = cohort.rows_of("train"), cohort.rows_of("validation")
        self.head = model.head(self.z[self.train])
        self.logits = self.head.logits(self.z)
        self.cut = balanced_cut(self.logits[validation, 0], self.y[validation])
        self.risk, self.calls = expit(self.logits[:, 0].astype(float)), predictions_at(self.logits, self.cut)

    @cached_property
    def influence(self) -> Influence:
        x, y = self.z[self.train], self.y[self.train]
        return Influence(self.head, x, y, damping=self.settings.damping, last_layers="auto")

    @cached_property
    def explained(self) -> np.ndarray:
        """The test rows that the study explains."""
        shuffled = np.random.default_rng(self.seed).permutation(self.cohort.rows_of("test"))
        return np.sort(shuffled[: self.settings.explained])

    def patients(self, rows: np.ndarray) -> np.ndarray:
        return pd.factorize(self.cohort.table["patient"].iloc[rows])[0]

    def anchors(self, rows: np.ndarray, kind: InfluenceKind = "relative") -> Anchors:
        """At the bedside the outcome is unknown, so these are the past patients behind the model's call."""
        return self.influence.anchors(self.z[rows], self.calls[rows], k=self.settings.k, kind=kind)

    def attributions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return attributions(self.head, self.z[rows], seed=self.seed)

    def aggregates(self, anchors: Anchors) -> dict[str, np.ndarray]:
        return aggregates(self.head, self.z[self.train], anchors, seed=self.seed)

    def nearness(self, row: int, anchors: np.ndarray) -> np.ndarray:
        """For each anchor, the share of the other training rows that lie farther from `row` in scaled features."""
        distances = np.linalg.norm(self.head.train - self.z[row], axis=1)
        return (distances > distances[anchors, None]).sum(1) / max(len(distances) - 1, 1)

    def counterfactual(self, row: int, anchor: int) -> pd.Series:
        """The change in this row's risk had a measurement of the anchor been one standard deviation higher.

        It is NaN for categories, and for what was not measured in the anchor.
        """
        (slopes,) = self.influence.counterfactual(self.z[[row]], self.calls[[row]], rows=[anchor])
        # The loss is minus the log of the called class's probability, so that probability scales the change.
        scale = (self.risk[row] if self.calls[row] else self.risk[row] - 1) / len(self.train)
        past = self.train[anchor]
        effects = scale * slopes * (self._raised[past] - self.z[past])
        changes = pd.Series({name: effects[columns].sum() for name, columns in self.head.layout.slices.items()})
        return changes.mask(self.missing[past] | self.head.layout.mask(self.head.layout.categorical))

    @cached_property
    def _raised(self) -> np.ndarray:
        """`z` with every measurement one standard deviation higher, in its clinical unit."""
        table, inputs = self.cohort.table, self.cohort.inputs
        fields = [
            field for name, spec in inputs.items() if isinstance(spec, NumberInput) for field in spec.fields(name)
        ]
        raised = table[fields] + table[fields].iloc[self.train].std().fillna(0)
        return self.model.encode(replace(self.cohort, table=table.assign(**raised))).z
