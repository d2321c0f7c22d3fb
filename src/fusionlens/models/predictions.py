"""A model of which a study has only the predictions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.head import Layout, PredictionColumn
from fusionlens.head.network import Output
from fusionlens.inputs import Input
from fusionlens.models.encoded import EncodedCohort
from fusionlens.models.frozen import FrozenFeatures
from fusionlens.models.model import Model
from fusionlens.study import Study
from fusionlens.study.own_model import Predictions


@dataclass(frozen=True)
class PredictionsModel(Model):
    """Its "features" are the predictions themselves. It has no inputs, whichever the study describes patients by."""

    classes: tuple[str, ...]
    predictions: Predictions
    inputs: dict[str, Input] = field(default_factory=dict)
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    accelerator: str = "cpu"

    @property
    def layout(self) -> Layout:
        return Layout((), ())

    def encode(self, cohort: Cohort, frozen: FrozenFeatures | None = None) -> EncodedCohort:
        predictions = cohort.table[list(self.predictions.fields)].to_numpy(np.float64)
        return EncodedCohort(predictions, np.zeros((len(cohort), 0), bool), cohort.table)

    def head(self, train: Any = None) -> Any:
        output: Output = "logits" if self.predictions.scale == "logits" else "probabilities"
        return PredictionColumn(classes=len(self.classes), output=output, threshold=self.predictions.threshold)

    def audited_head(self, encoded: EncodedCohort) -> Any:
        return self.head()


def adopt_predictions(cohort: Cohort, study: Study, settings: Predictions) -> PredictionsModel:
    """The model behind a study's columns of predictions.

    Raises:
        InputError: if the columns do not fit the classes, or a class has under two patients to judge it on.
    """
    if max(len(settings.predictions), 2) != len(cohort.classes):
        raise InputError(
            f"`model.predictions` must name a column for each of the {len(cohort.classes)} classes, in their order: "
            f"{', '.join(cohort.classes)}. With two classes, the positive one's is enough."
        )
    judged = cohort.table[cohort.table["split"] != "train"]
    patients = judged.groupby("label")["patient"].nunique().reindex(range(len(cohort.classes)), fill_value=0)
    if patients.min() < 2:
        raise InputError(
            f"Too few patients of class {cohort.classes[patients.argmin()]!r} are left to judge the predictions on: "
            "the cohort is too small, or the label is not read as meant."
        )
    model = PredictionsModel(cohort.classes, settings)
    head = model.head()
    head.logits(head.rows(model.encode(cohort).z).z)  # refuses classes that do not add up to 1
    return model
