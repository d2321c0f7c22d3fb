"""Other patients at a stored model's zone boundaries."""

import numpy as np
import pandas as pd

from fusionlens.auditing.questions.zones import TITLE, zones_chapter
from fusionlens.auditing.stored import AuditedModel
from fusionlens.models import EncodedCohort
from fusionlens.performance.zones import REVIEW, ZONES, Zones, zone_outcomes
from fusionlens.report import Chapter, Text
from fusionlens.stats.population import Population


def zone_column(model: AuditedModel, encoded: EncodedCohort, predicted: pd.DataFrame) -> np.ndarray:
    """Each row's zone by name; empty text if the model has no zones. A row that gets no risk is reviewed.

    Args:
        predicted: as from `Reliability.predict`, with the `risk` taken from any row that must not have one.
    """
    zones = model.results.get("zones")
    if not isinstance(zones, Zones):
        return np.full(len(predicted), "")
    return np.array(ZONES)[_places(model, zones, encoded, predicted)]


def zone_chapters(
    model: AuditedModel, encoded: EncodedCohort, predicted: pd.DataFrame, prevalence: float | None = None
) -> list[Chapter]:
    """How labelled rows fall into the stored zones. `predicted` is as for `zone_column`."""
    zones = model.results.get("zones")
    if len(model.fitted.classes) > 2:
        return []
    if not isinstance(zones, Zones):
        return [Chapter(TITLE, [Text("This model was stored without zones. Audit it again to get them.")])]
    population = Population(encoded.table["label"].to_numpy(), pd.factorize(encoded.table["patient"])[0], prevalence)
    outcomes = zone_outcomes(_places(model, zones, encoded, predicted), population)
    return [zones_chapter(zones, outcomes, warning="drift")]


def _places(model: AuditedModel, zones: Zones, encoded: EncodedCohort, predicted: pd.DataFrame) -> np.ndarray:
    head = model.head
    rows = head.rows(encoded.features, missing=encoded.missing)
    flagged = predicted["prediction"].to_numpy() == 1
    places = zones.rule.zones(head.layout, head.logits(rows.z)[:, 0], rows.missing, flagged)
    return np.where(predicted["risk"].isna(), REVIEW, places)
