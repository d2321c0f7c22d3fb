"""One network with its training rows, ready for questions about any row of the cohort."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from fusionlens import privacy
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.influence import Anchors, Influence
from fusionlens.influence.explanations import aggregates, attributions
from fusionlens.influence.function import InfluenceKind
from fusionlens.models import FittedModel
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.thresholds import balanced_cut
from fusionlens.workflows.ava.settings import AvaSettings


class Explainer:
    """One network on one cohort. Rows are positions in the cohort; anchors are positions among `train`.

    Attributes:
        z, y, missing: every row's fusion features, label and absent inputs.
        train: the training rows.
        threshold: the log-odds from which sepsis is predicted, balanced on the validation patients.
        logits, risk, predictions: every row's log-odds (rows, 1), probability and predicted class.
    """

    def __init__(self, model: FittedModel, cohort: Cohort, settings: AvaSettings, seed: int) -> None:
        self.model = model
        self.cohort = cohort
        self.settings = settings
        self.seed = seed
        features = model.encode(cohort)
        self.z = features.z
        self.missing = features.missing
        self.y = cohort.table["label"].to_numpy(np.int64)
        self.train = cohort.rows_of("train")
        self.head = model.head(self.z[self.train])
        self.logits = self.head.logits(self.z)
        validation = cohort.rows_of("validation")
        self.threshold = balanced_cut(self.logits[validation, 0], self.y[validation])
        self.risk = expit(self.logits[:, 0].astype(float))
        self.predictions = predictions_at(self.logits, self.threshold)

    @cached_property
    def influence(self) -> Influence:
        x, y = self.z[self.train], self.y[self.train]
        return Influence(self.head, x, y, damping=self.settings.damping, last_layers="auto")

    @cached_property
    def explained(self) -> np.ndarray:
        """The test rows that the study explains."""
        shuffled = np.random.default_rng(self.seed).permutation(self.cohort.rows_of("test"))
        return np.sort(shuffled[: self.settings.explained])

    def require_enough_explained(self) -> None:
        """Refuse to average over a small group: its explanations would show what sets those patients apart."""
        if privacy.is_small(self.patient_count(self.explained)):
            raise InputError(
                f"The study would explain {privacy.FEW} test patients, and its report would describe them. "
                "Raise `pipelines.sepsis_ava.explained` or `split.test`, or add patients."
            )

    def patient_count(self, rows: np.ndarray) -> int:
        """The number of patients whom `rows` belong to."""
        return self.cohort.table["patient"].iloc[rows].nunique()

    def patients(self, rows: np.ndarray) -> np.ndarray:
        """Each row's patient, as a code from 0."""
        return pd.factorize(self.cohort.table["patient"].iloc[rows])[0]

    def anchors(self, rows: np.ndarray, kind: InfluenceKind = "relative") -> Anchors:
        """The past patients who most support each row's prediction. At the bedside the outcome is unknown."""
        return self.influence.anchors(self.z[rows], self.predictions[rows], k=self.settings.k, kind=kind)

    def attributions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The rows' own SHAP values and integrated gradients: (rows, inputs)."""
        return attributions(self.head, self.z[rows], seed=self.seed)

    def aggregates(self, anchors: Anchors) -> dict[str, np.ndarray]:
        """The six aggregates of the anchors' attributions: (rows, inputs)."""
        return aggregates(self.head, self.z[self.train], anchors, seed=self.seed)

    def nearness(self, row: int, anchors: np.ndarray) -> np.ndarray:
        """For each anchor, the share of the other training rows that lie farther from `row` in scaled features."""
        distances = np.linalg.norm(self.head.train - self.z[row], axis=1)
        return (distances > distances[anchors, None]).sum(1) / max(len(distances) - 1, 1)

    def counterfactual(self, row: int, anchor: int) -> pd.Series:
        """The change in this row's risk had a measurement of the anchor been one standard deviation higher.

        It is NaN for categories, and for what was not measured in the anchor.
        """
        slopes = self.influence.counterfactual(self.z[[row]], self.predictions[[row]], rows=[anchor])[0]
        # The loss is minus the log of the predicted class's probability, so that probability scales the change.
        signed_probability = self.risk[row] if self.predictions[row] else self.risk[row] - 1
        anchor_row = self.train[anchor]
        shift = self._raised_z[anchor_row] - self.z[anchor_row]
        effects = signed_probability / len(self.train) * slopes * shift
        layout = self.head.layout
        changes = pd.Series({name: effects[columns].sum() for name, columns in layout.slices.items()})
        return changes.mask(self.missing[anchor_row] | layout.mask(layout.categorical))

    @cached_property
    def _raised_z(self) -> np.ndarray:
        """`z` with every measurement one standard deviation higher, in its clinical unit."""
        table = self.cohort.table
        fields = [field for columns in self.measurements.values() for field in columns]
        deviations = table[fields].iloc[self.train].std().fillna(0)
        raised = table[fields] + deviations
        return self.model.encode(replace(self.cohort, table=table.assign(**raised))).z

    @cached_property
    def measurements(self) -> dict[str, list[str]]:
        """The inputs that are not categories, with their columns in the cohort's table."""
        categories = self.head.layout.categorical
        return {name: spec.fields(name) for name, spec in self.cohort.inputs.items() if name not in categories}
