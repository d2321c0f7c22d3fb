"""What patients' cards show besides their scores: values, pictures with their maps, and past patients."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.heat_maps.first_pass import FirstPass
from fusionlens.heat_maps.stored import CohortMaps, cohort_maps
from fusionlens.inputs import Input, file_inputs
from fusionlens.inputs.thumbnails import Thumbnails, has_pictures, pictures_at
from fusionlens.models import EncodedCohort
from fusionlens.scoring.passages import marked_passages
from fusionlens.scoring.past_patients import find_past_patients

MAX_PICTURED = 2000  # rows whose cards have pictures, maps and their inputs' details
SIDE = 224  # pixels
_MAP_SIDE = 28  # finer than most encoders see; the browser stretches it


@dataclass(frozen=True)
class PastPatients:
    """The past patients on a page's cards. It holds nothing of the model's other reference rows.

    Attributes:
        links: as `find_past_patients` gives them, but `past` is a position in `rows`.
        searched: the positions of the new rows for which they were looked up.
        rows: their part of the cohort's table.
        pictures: by input, one for each of `rows` that stands on a card with pictures.
    """

    links: pd.DataFrame
    searched: np.ndarray
    rows: pd.DataFrame
    pictures: dict[str, Thumbnails]

    @classmethod
    def of(
        cls, audit: StoredAudit, encoded: EncodedCohort, scores: pd.DataFrame, wanted: np.ndarray, pictured: np.ndarray
    ) -> "PastPatients":
        """Those of the rows at the positions `wanted`, with pictures for the rows at `pictured`.

        Raises:
            InputError: with a sentence for the page, if this model has none to show.
        """
        predictions = pd.Index(audit.model.fitted.classes).get_indexer(scores["prediction"])
        links, searched = find_past_patients(audit, encoded, predictions, wanted)
        assert audit.reference is not None
        in_reference, places = np.unique(links["past"], return_inverse=True)
        with_pictures = set(links.loc[links["row"].isin(pictured), "past"])
        pictures = {
            name: Thumbnails.of_files([thumbnails[row] if row in with_pictures else b"" for row in in_reference])
            for name, thumbnails in audit.reference.pictures.items()
        }
        return cls(links.assign(past=places), searched, audit.reference.table.iloc[in_reference], pictures)


@dataclass(frozen=True)
class Cards:
    """A card for each row of a table of scores. It needs neither the model nor the patients' files any more.

    Attributes:
        rows: the cohort's table.
        missing: (rows, inputs), what the model took for absent, which includes a value that it does not know.
        pictured: the positions of the rows whose cards have pictures.
        pictures: by input, one for each of `pictured`.
        maps: for the rows at the positions `mapped`: those of `pictured` that are in range.
        past: None where the model has no past patients to show, for the reason in `no_past`.
        passages: of the notes of `pictured`, as `marked_passages` gives them.
    """

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    rows: pd.DataFrame
    missing: np.ndarray
    pictured: np.ndarray = field(default_factory=lambda: np.arange(0))
    pictures: dict[str, Thumbnails] = field(default_factory=dict)
    mapped: np.ndarray = field(default_factory=lambda: np.arange(0))
    maps: CohortMaps = field(default_factory=lambda: CohortMaps({}))
    past: PastPatients | None = None
    no_past: str = ""
    passages: pd.DataFrame = field(default_factory=pd.DataFrame)
    # Only format 1 has these, and none of the seven above. Its `rows` are some of the scores', indexed by position.
    images: dict[str, np.ndarray] | None = None
    anchors: pd.DataFrame | None = None

    @classmethod
    def of(
        cls,
        audit: StoredAudit,
        cohort: Cohort,
        encoded: EncodedCohort,
        scores: pd.DataFrame,
        first_pass: FirstPass | None = None,
    ) -> "Cards":
        """The cards of the `cohort`, which the model of `audit` encoded and scored.

        With the `first_pass` that it was encoded by, the maps need no second pass through a frozen encoder.
        """
        model = audit.model.fitted
        cohort = cohort.with_inputs(model.inputs)
        order = by_priority(scores)
        pictured = order[:MAX_PICTURED]
        pictures = {}
        for name, spec in file_inputs(model.inputs).items():
            if has_pictures(spec):
                positions = cohort.table[name].to_numpy()[pictured]
                pictures[name] = Thumbnails.of(pictures_at(spec, cohort.pixels[name], positions, SIDE), SIDE)

        in_range = order[~scores["out_of_range"].to_numpy()[order]]
        mapped = pictured[np.isin(pictured, in_range)]
        contributions = contributions_in(scores, model.inputs).iloc[mapped]
        maps = cohort_maps(
            model,
            audit.model.head,
            cohort,
            encoded,
            mapped,
            side=_MAP_SIDE,
            contributions=contributions,
            first_pass=first_pass,
        )

        try:
            past, no_past = PastPatients.of(audit, encoded, scores, in_range, pictured), ""
        except InputError as error:
            past, no_past = None, str(error)
        passages = marked_passages(model, audit.model.head, cohort, encoded, pictured, mapped, first_pass)
        shown = pictured, pictures, mapped, maps, past, no_past, passages
        return cls(model.inputs, model.classes, encoded.table, encoded.missing, *shown)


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
