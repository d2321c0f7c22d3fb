"""What patients' cards show besides their scores: values, pictures with their maps, and past patients."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.auditing.reference import ReferenceRows
from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.heat_maps.stored import CohortMaps, cohort_maps
from fusionlens.inputs import Input, file_inputs
from fusionlens.inputs.thumbnails import Thumbnails, has_pictures, pictures_at
from fusionlens.models import EncodedCohort
from fusionlens.scoring.past_patients import find_past_patients

MAX_PICTURED = 2000  # rows whose cards have pictures, maps and their inputs' details
_SIDE = 224  # pixels
_MAP_SIDE = 28  # finer than most encoders see; the browser stretches it


@dataclass(frozen=True)
class Cards:
    """A card for each row of a table of scores. It needs neither the model nor the patients' files any more.

    Attributes:
        rows: the cohort's table.
        pictured: the positions of the rows whose cards have pictures.
        pictures: by input, one for each of `pictured`.
        maps: for the rows at the positions `mapped`: those of `pictured` that are in range.
        past: as `find_past_patients` gives it, for the rows at the positions `searched`; its rows are in `reference`.
        no_past: why the model shows no past patients, if it does not.
    """

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    rows: pd.DataFrame
    pictured: np.ndarray
    pictures: dict[str, Thumbnails]
    mapped: np.ndarray
    maps: CohortMaps
    reference: ReferenceRows | None
    past: pd.DataFrame | None
    searched: np.ndarray
    no_past: str

    @classmethod
    def of(cls, audit: StoredAudit, cohort: Cohort, encoded: EncodedCohort, scores: pd.DataFrame) -> "Cards":
        """The cards of the `cohort`, which the model of `audit` encoded and scored."""
        model = audit.model.fitted
        cohort = cohort.with_inputs(model.inputs)
        order = by_priority(scores)
        pictured = order[:MAX_PICTURED]
        pictures = {}
        for name, spec in file_inputs(model.inputs).items():
            if has_pictures(spec):
                positions = cohort.table[name].to_numpy()[pictured]
                pictures[name] = Thumbnails.of(pictures_at(spec, cohort.pixels[name], positions, _SIDE), _SIDE)

        in_range = order[~scores["out_of_range"].to_numpy()[order]]
        mapped = pictured[np.isin(pictured, in_range)]
        contributions = contributions_in(scores, model.inputs).iloc[mapped]
        maps = cohort_maps(
            model, audit.model.head, cohort, encoded, mapped, side=_MAP_SIDE, contributions=contributions
        )

        predictions = pd.Index(model.classes).get_indexer(scores["prediction"])
        try:
            past, searched = find_past_patients(audit, encoded, predictions, in_range)
            no_past = ""
        except InputError as error:
            past, searched, no_past = None, order[:0], str(error)
        return cls(
            inputs=model.inputs,
            classes=model.classes,
            rows=encoded.table,
            pictured=pictured,
            pictures=pictures,
            mapped=mapped,
            maps=maps,
            reference=audit.reference,
            past=past,
            searched=searched,
            no_past=no_past,
        )


def by_priority(scores: pd.DataFrame) -> np.ndarray:
    """Positions in `scores`, taking turns between the highest risks and the rows with something wrong.

    With more than two classes, the least reliable predictions stand for the highest risks.

    >>> scores = pd.DataFrame({"risk": [0.1, 0.9, np.nan, 0.5], "out_of_range": [False, False, True, False]})
    >>> by_priority(scores.assign(problem="", model_output=0.5)).tolist()
    [2, 1, 3, 0]
    """
    urgency = scores["risk"] if "risk" in scores else -scores["reliability"]
    order = np.lexsort((-scores["model_output"], -urgency.fillna(np.inf)))  # a curve is flat at its ends
    is_faulty = (scores["out_of_range"] | (scores["problem"] != "")).to_numpy()[order]
    turns = np.where(is_faulty, is_faulty.cumsum(), (~is_faulty).cumsum())
    return order[np.argsort(turns, kind="stable")]


def contributions_in(scores: pd.DataFrame, inputs: Collection[str]) -> pd.DataFrame:
    """The contributions in a table of scores, with a column an input."""
    return scores[[f"contribution_{name}" for name in inputs]].set_axis(list(inputs), axis=1)


def counted(number: int, noun: str) -> str:
    """1 row, or 1,200 rows."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
