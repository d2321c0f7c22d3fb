"""The mean map of each outcome's patients, which may be shared."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.heat_maps.grids import shrunk
from fusionlens.heat_maps.results import COARSE_SIDE, HeatMaps
from fusionlens.stats.estimates import mean

MOST_OUTCOMES = 12
EDGE = 8  # the outer strip of a picture is its side over this


@dataclass(frozen=True)
class MeanMaps:
    """One image's maps, averaged over each outcome that has enough patients. Each patient counts once in it.

    Attributes:
        maps: (outcomes, height, width).
        picture: (height, width), the mean of all those patients' pictures, in grey.
        table: a row an outcome: its `label`, the image's mean `contribution`, and the part of that which lies at the
            picture's `edge`. Both have `_low` and `_high`.
    """

    maps: np.ndarray
    picture: np.ndarray
    table: pd.DataFrame


@dataclass(frozen=True)
class CohortMeans:
    """The mean maps of all of a model's images.

    Attributes:
        by_input: None for an image of which no outcome has enough patients.
        notes: why other images have no maps.
        most_patients: the number that were drawn for an outcome that has more.
    """

    by_input: dict[str, MeanMaps | None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    most_patients: int | None = None


def rows_to_average(y: np.ndarray, patients: np.ndarray, most: int | None = None) -> np.ndarray:
    """The positions of the first row of each patient in each outcome, but for outcomes of a small group.

    Args:
        most: the number of patients to keep of each outcome.

    >>> rows_to_average(np.repeat([0, 1], [24, 20]), np.arange(44) // 2).tolist()
    [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22]
    """
    rows = pd.DataFrame({"label": y, "patient": patients}).drop_duplicates()
    outcomes = privacy.common_values(rows["label"], rows["patient"]).index[:MOST_OUTCOMES]
    rows = rows[rows["label"].isin(outcomes)]
    return (rows if most is None else rows.groupby("label").head(most)).index.to_numpy()


def mean_maps(found: HeatMaps, y: np.ndarray, patients: np.ndarray) -> MeanMaps | None:
    """The means of these maps by each row's class `y`; None if every class is a small group of `patients`."""
    rows = rows_to_average(y, patients)
    if not len(rows):
        return None
    coarse = shrunk(found.maps, COARSE_SIDE)
    coarse *= found.maps[0].size / coarse[0].size
    height, width = coarse.shape[1:]
    top, left = height // EDGE, width // EDGE
    contributions = found.contributions
    at_edge = contributions - coarse[:, top : height - top, left : width - left].sum((1, 2))

    maps, lines = [], []
    for label in np.unique(y[rows]):
        members = rows[y[rows] == label]
        maps.append(coarse[members].mean(0))
        line: dict[str, float] = {"label": int(label)}
        for name, values in {"contribution": contributions, "edge": at_edge}.items():
            estimate = mean(values[members], np.arange(len(members)))
            line |= dict(zip((name, f"{name}_low", f"{name}_high"), estimate.triple, strict=True))
        lines.append(line)
    return MeanMaps(np.stack(maps), found.pictures[rows].mean(0), pd.DataFrame(lines))
