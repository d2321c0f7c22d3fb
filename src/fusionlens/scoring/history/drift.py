"""Whether the latest batches, taken together, differ from the patients whom the model was made and audited on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.inputs.norms.features import STRANGER
from fusionlens.performance.change_points import ChangePoint, Series, find_change
from fusionlens.performance.trends import LEAST_SHARE, least_flag_move
from fusionlens.scoring.history.pools import Pool, pooled
from fusionlens.stats.estimates import Z

# Of each run. A daily job looks hundreds of times a year, though mostly at the same batches.
_FALSE_ALARMS = {"inputs": 0.002, "flag_rate": 0.0005}
_STRETCH_PATIENTS = 30
_LATEST_STRETCHES = 24  # stay apart; all earlier ones are joined into as many again
_SURE_GROUP = 3 * privacy.SMALLEST_GROUP  # sums tell a group's patients only roughly
_DOMINANT = 1e9  # the weight that makes the usual share the only thing that a stretch is compared with


@dataclass(frozen=True)
class Drift:
    """A share that has moved and not come back.

    Attributes:
        about: the input; None for the flag rate.
        what: the rows or values that the share counts.
        now: its value and interval since it `began`; None where that might count a small group.
        is_new: whether it shows in the latest stretch of batches alone.
    """

    about: str | None
    what: str
    began: pd.Timestamp
    usual: float
    now: tuple[float, float, float] | None
    rose: bool
    is_new: bool
    score: float


@dataclass(frozen=True)
class Watch:
    """What the search found.

    Attributes:
        drifts: each input's clearest, the clearest first; then the flag rate's.
        worth: the independent patients behind it.
        unsettled: the inputs in which a move of `LEAST_SHARE` over the whole history is not ruled out either.
        widest: the width of the widest interval among those.
    """

    drifts: tuple[Drift, ...] = ()
    worth: float = 0
    unsettled: tuple[str, ...] = ()
    widest: float = 0


def watch(entries: pd.DataFrame, audited_flag_rate: tuple[float, float] | None) -> Watch:
    """Search one model's entries for drift.

    Args:
        audited_flag_rate: the share flagged in the audit, and the patients behind it. None with over two classes.
    """
    entries = entries.sort_values("day", kind="stable")
    stretches = _stretches(entries)
    whole = Pool(entries)
    # Patients who stay for several stretches would otherwise count in each.
    worths = np.array([stretch.worth for stretch in stretches])
    worths *= min(whole.worth / worths.sum(), 1)
    days = [stretch.entries["day"].iloc[0] for stretch in stretches]
    rows = np.array([stretch.rows for stretch in stretches])

    model = entries.iloc[0]
    shares = np.array([stretch.shares for stretch in stretches]).T
    sizes = np.array([stretch.counted for stretch in stretches]).T * worths / rows
    clearest: dict[str, Drift] = {}
    for place, about in enumerate(model["inputs"]):
        usual = model["usual"][place], model["usual_patients"][place]
        false_alarms = _FALSE_ALARMS["inputs"] / len(shares)
        for point, stretch in _lasting_move(shares[place], sizes[place], usual, false_alarms, LEAST_SHARE):
            patients = np.nansum(sizes[place, stretch:]) * min(point.changed[0], 1 - point.changed[0])
            now = point.changed if patients >= _SURE_GROUP else None
            drift = _drift(about, model["marks"][place], point, days, stretch, usual[0], now)
            if STRANGER in drift.what and not drift.rose:  # as the training rows themselves are
                continue
            clearest[about] = max(drift, clearest.get(about, drift), key=lambda one: one.score)
    drifts = sorted(clearest.values(), key=lambda drift: -drift.score)

    if audited_flag_rate:
        rates = np.array([stretch.rate("flagged")[0] for stretch in stretches])
        margin = least_flag_move(audited_flag_rate[0])
        for point, stretch in _lasting_move(rates, worths, audited_flag_rate, _FALSE_ALARMS["flag_rate"], margin):
            drifts.append(_drift(None, "rows flagged", point, days, stretch, audited_flag_rate[0], point.changed))

    variances = _variance(whole.shares, model["usual"]) / (whole.counted * whole.worth / whole.rows).clip(1)
    margins = Z * np.sqrt(variances + _variance(model["usual"], model["usual"]) / model["usual_patients"])
    is_open = ~(np.abs(whole.shares - model["usual"]) + margins < 2 * LEAST_SHARE) & (whole.counted > 0)
    unsettled = tuple(name for name in dict.fromkeys(model["inputs"][is_open]) if name not in clearest)
    return Watch(tuple(drifts), whole.worth, unsettled, 2 * float(np.nanmax(margins[is_open], initial=0)))


def _stretches(entries: pd.DataFrame) -> list[Pool]:
    stretches = list(pooled(entries, np.arange(len(entries)), _STRETCH_PATIENTS)) or [Pool(entries)]
    earlier = stretches[:-_LATEST_STRETCHES]
    groups = np.array_split(np.arange(len(earlier)), min(len(earlier), _LATEST_STRETCHES)) if earlier else []
    joined = [Pool(pd.concat([earlier[place].entries for place in group])) for group in groups]
    return [*joined, *stretches[-_LATEST_STRETCHES:]]


def _lasting_move(
    shares: np.ndarray, sizes: np.ndarray, usual: tuple[float, float], false_alarms: float, margin: float
) -> Iterator[tuple[ChangePoint, int]]:
    """A move from the `usual` share, of so many patients, that lasts to the end; and the stretch in which it began."""
    places = np.flatnonzero(~np.isnan(shares))
    share, patients = usual
    while len(places):
        variances = np.r_[_variance(share, share) / patients, _variance(shares[places], share) / sizes[places]]
        weights = np.r_[_DOMINANT * sizes[places].sum(), sizes[places]]
        point = find_change(Series(np.r_[share, shares[places]], np.diag(variances), weights), false_alarms, margin)
        if point is None:
            return
        if point.stop > len(places):
            yield point, places[point.start - 1]
            return
        places = places[point.stop - 1 :]  # that move has ended, but another may have followed


def _variance(shares: np.ndarray | float, usual: np.ndarray | float) -> np.ndarray:
    """Of one patient's mark: at the usual share or at the one seen, whichever is larger."""
    return np.maximum(np.maximum(shares * (1 - shares), usual * (1 - usual)), 0.005)


def _drift(
    about: str | None,
    what: str,
    point: ChangePoint,
    days: list[pd.Timestamp],
    stretch: int,
    usual: float,
    now: tuple[float, float, float] | None,
) -> Drift:
    return Drift(
        about, what, days[stretch], usual, now, point.changed[0] > usual, stretch == len(days) - 1, point.score
    )
