"""A model's performance, calibration, flag rate and gaps in each period, and when any of them changed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nan

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from fusionlens import privacy
from fusionlens.performance.calibration import observed_over_expected
from fusionlens.performance.change_points import ChangePoint, Series, Triple, covariance_by_patient, find_change
from fusionlens.performance.periods import Periods, choose_periods
from fusionlens.stats.estimates import Z, area_under_roc, rate
from fusionlens.stats.population import Population

FALL = 0.05  # in AUROC: the fall that matters
# The chance of a false alarm that each search is allowed. Together they stay under 10%.
_FALSE_ALARMS = {"auroc": 0.045, "audit": 0.01, "observed_over_expected": 0.0075, "flag_rate": 0.0075, "share": 0.01}
_LEAST_FALL = 0.03  # in AUROC, to be reported
_LEAST_RATIO = 0.2  # of its level, by which observed over expected or the flag rate must move
LEAST_SHARE = 0.1  # of the rows, by which a share that describes an input must move
_COMMON_CLASS = 6 * privacy.SMALLEST_GROUP  # patients
_WITHHELD = (nan, nan, nan)

# An input; which of its rows or values are meant; and for each row 1 if it is such, 0 if not, and NaN for no value.
Share = tuple[str, str, np.ndarray]


@dataclass(frozen=True)
class Change:
    """A change that was found.

    Attributes:
        measure: "auroc", "observed_over_expected", "flag_rate", or "share" for one that describes an input.
        point: its periods are places in `Trends.table`. A mean that would count a small group is NaN.
        about, what: for a share, the input, and which of its rows or values are meant.
        from_the_start: whether even the first period was lower than the audit, which is then the usual level.
    """

    measure: str
    point: ChangePoint
    rose: bool
    about: str | None = None
    what: str = ""
    from_the_start: bool = False


@dataclass(frozen=True)
class Trends:
    """Aggregates only.

    Attributes:
        patients: those with a date.
        undated: the rows without one, as a sentence counts them; empty if there are none.
        table: as `Periods.table`, with `patients`, and `auroc`, `observed_over_expected`, `flag_rate` and `incomplete`
            with their `_low` and `_high`. What would count a small group is NaN. It is empty if the patients cannot
            fill two periods.
        changes: a fall in AUROC first, then the clearest.
        halves: the later periods' AUROC less the earlier ones', with its interval.
        audit: the audit's value and interval, for the measures that are set against it.
        needed: the patients that two periods need, where there are too few.
        unranked: the classes, from 0, that are too rare to count in AUROC.
    """

    patients: int
    undated: str
    unit: str = "month"
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    changes: tuple[Change, ...] = ()
    halves: Triple = _WITHHELD
    audit: dict[str, Triple] = field(default_factory=dict)
    needed: float = 0
    unranked: tuple[int, ...] = ()

    @property
    def verdict(self) -> str:
        """Either "found", "too few to tell", or "ruled out" for a `FALL` from the earlier periods to the later."""
        if self.changes:
            return "found"
        return "ruled out" if self.halves[1] > -FALL else "too few to tell"


@dataclass(frozen=True, eq=False)
class DatedRows:
    """The rows that are judged.

    Attributes:
        dates: `datetime64`, with NaT for a blank.
        patients: codes from 0.
        scores: (rows, outputs), by which AUROC ranks the rows.
        incomplete: whether each row lacks an input; None for a model without inputs.
        risks, flagged: the model's own probability and its prediction; None with over two classes.
    """

    dates: np.ndarray
    y: np.ndarray
    patients: np.ndarray
    scores: np.ndarray
    incomplete: np.ndarray | None = None
    risks: np.ndarray | None = None
    flagged: np.ndarray | None = None

    @cached_property
    def ranked(self) -> np.ndarray:
        """The rows that AUROC is measured on. A class too rare to fill periods is left out, if two others remain."""
        sizes = pd.Series(self.patients).groupby(self.y).nunique()
        common = sizes.index[sizes >= _COMMON_CLASS].union(sizes.nlargest(2).index)
        return np.isin(self.y, common)

    @cached_property
    def periods(self) -> Periods | None:
        return choose_periods(self.dates, np.where(self.ranked, self.y, nan), self.patients)


def measure_trends(rows: DatedRows, shares: Iterable[Share] = (), audit: Mapping[str, Triple] | None = None) -> Trends:
    """Measure `rows` by period, and search for changes.

    Args:
        shares: what else to search, such as each input's absence.
        audit: the measures on the audit's patients, if these are others. AUROC is also searched against it.

    Returns:
        The trends. Their `table` is empty if the patients cannot fill two periods.

    Example:
        >>> y = np.arange(1200) % 2
        >>> dates = np.datetime64("2024-01") + np.arange(1200) // 100
        >>> scores = np.random.default_rng(0).normal(2 * y * (dates < np.datetime64("2024-09")))[:, None]
        >>> trends = measure_trends(DatedRows(dates.astype("datetime64[D]"), y, np.arange(1200), scores))
        >>> trends.table["period"][trends.changes[0].point.start]
        'Sep 2024'
    """
    blank = pd.isna(rows.dates)
    patients = privacy.group_size(~blank, rows.patients)
    undated = privacy.rows_text(blank, rows.patients) if blank.any() else ""
    if rows.periods is None:
        return Trends(patients, undated, needed=_patients_for_two_periods(rows, ~blank))

    unranked = tuple(np.unique(rows.y[~rows.ranked]).tolist())
    audit = {} if unranked else dict(audit or {})  # whose AUROC is over all classes
    by_period = _ByPeriod(rows, rows.periods)
    columns = {"auroc": by_period.aurocs()}
    auroc = by_period.auroc_series(columns["auroc"][:, 0])
    falls = list(_falls(auroc, audit.get("auroc")))
    others: list[Change] = []
    if rows.risks is not None:
        columns["observed_over_expected"] = by_period.ratios(rows.risks)
        others += _moves("observed_over_expected", by_period.ratio_series(rows.y, rows.risks))
    if rows.flagged is not None:
        columns["flag_rate"] = by_period.rates(rows.flagged)
        others += _moves("flag_rate", by_period.ratio_series(rows.flagged))
    if rows.incomplete is not None:
        columns["incomplete"] = by_period.rates(rows.incomplete)
        columns["incomplete"][by_period.hidden(rows.incomplete) | by_period.hidden(~rows.incomplete)] = nan
    others += _share_changes(by_period, list(shares))

    sizes = np.array([privacy.group_size(members, rows.patients) for members in by_period.members], float)
    table = rows.periods.table.assign(patients=np.where(by_period.hidden(np.ones_like(blank)), nan, sizes))
    for name, triples in columns.items():
        table[[name, f"{name}_low", f"{name}_high"]] = triples.round(4)
    middle = np.abs(sizes.cumsum()[:-1] - sizes.sum() / 2).argmin()
    halves = auroc.difference(np.arange(len(table)) > middle)
    changes = (*falls, *sorted(others, key=lambda change: -change.point.score))
    return Trends(patients, undated, rows.periods.unit, table, changes, halves, audit, unranked=unranked)


def absence_shares(inputs: Sequence[str], missing: np.ndarray) -> list[Share]:
    """Each input's absence, from the mask `missing` (rows, inputs)."""
    return [(name, "rows that lack it", missing[:, place]) for place, name in enumerate(inputs)]


def room_to_rule_out(change: float) -> float:
    """The margin of error with which this change in AUROC would rule out a `FALL`; never less than is within reach.

    >>> room_to_rule_out(0.02), round(room_to_rule_out(-0.02), 3)
    (0.05, 0.03)
    """
    return max(FALL + min(change, 0), _LEAST_FALL / 2)


def least_flag_move(flag_rate: float) -> float:
    """The least change from this flag rate that matters.

    >>> least_flag_move(0.25), least_flag_move(0.01)
    (0.05, 0.01)
    """
    return max(_LEAST_RATIO * min(flag_rate, 0.5), 0.01)


class _ByPeriod:
    """Estimates for each period as (periods, 3), and the series that are searched."""

    def __init__(self, rows: DatedRows, periods: Periods) -> None:
        self.rows = rows
        self.count = len(periods)
        self.dated = periods.of_row >= 0
        self.of_row = periods.of_row
        self.members = [periods.of_row == period for period in range(self.count)]
        self.codes = [pd.factorize(rows.patients[members])[0] for members in self.members]

    def aurocs(self) -> np.ndarray:
        rows = self.rows
        ranked = (at & rows.ranked for at in self.members)
        return np.array(
            [area_under_roc(rows.scores[at], rows.y[at], pd.factorize(rows.patients[at])[0]).triple for at in ranked]
        )

    def rates(self, events: np.ndarray) -> np.ndarray:
        return np.array([rate(events[at], codes).triple for at, codes in self])

    def ratios(self, risks: np.ndarray) -> np.ndarray:
        return np.array(
            [observed_over_expected(risks[at], Population(self.rows.y[at], codes)).triple for at, codes in self]
        )

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(self.members, self.codes, strict=True)

    def hidden(self, counted: np.ndarray) -> np.ndarray:
        """The periods in which the rows of this mask may not be counted. The undated rows are one more group."""
        groups = [*self.members, ~self.dated]
        return privacy.hidden_groups([privacy.group_size(counted & at, self.rows.patients) for at in groups])[:-1]

    def auroc_series(self, aurocs: np.ndarray) -> Series:
        """A period's error follows from how many rows of each class it has, and from their spread in all periods."""
        ranked = self.dated & self.rows.ranked
        y = np.unique(self.rows.y[ranked], return_inverse=True)[1]
        terms = area_under_roc(self.rows.scores[ranked], self.rows.y[ranked], np.arange(len(y))).influence
        class_sizes = np.bincount(y)
        spreads = np.sqrt(np.bincount(y, terms**2) / class_sizes).clip(1e-6 / class_sizes)
        cells = self.of_row[ranked] * len(class_sizes) + y
        factors = (spreads * class_sizes)[y] / np.bincount(cells)[cells]
        covariance = self._covariance(terms / spreads[y], factors, ranked)
        return Series(aurocs, covariance, 1 / np.diag(covariance))

    def ratio_series(self, events: np.ndarray, expected: np.ndarray | None = None) -> Series:
        """Each period's sum of `events` over its sum of `expected`, or over its rows. Rows with NaN do not count."""
        counted = self.dated & ~np.isnan(events)
        periods = self.of_row[counted]
        events = events[counted].astype(float)
        expected = np.ones(len(events)) if expected is None else expected[counted].clip(1e-9)
        totals = np.bincount(periods, expected)
        residuals = events - events.sum() / totals.sum() * expected
        spread = max(residuals.std(), 1e-6)
        covariance = self._covariance(residuals / spread, spread / totals[periods], counted)
        # Rare events come in lumps, which a period's own spread shows and the common one does not.
        inflation = np.maximum(np.sqrt(np.bincount(periods, residuals**2) / np.bincount(periods)) / spread, 1)
        values = np.bincount(periods, events) / totals
        return Series(values, covariance * np.outer(inflation, inflation), 1 / np.diag(covariance))

    def _covariance(self, residuals: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return covariance_by_patient(residuals, factors, self.of_row[rows], self.rows.patients[rows], self.count)


def _falls(auroc: Series, audit: Triple | None) -> Iterator[Change]:
    """A fall among the periods; or else one that shows only with the audit as a period before the first."""
    if point := find_change(auroc, _FALSE_ALARMS["auroc"], _LEAST_FALL, falls_only=True):
        yield Change("auroc", point, rose=False)
        return
    if audit is None or not np.isfinite(audit).all():
        return
    variance = max((audit[2] - audit[1]) / (2 * Z), 1e-6) ** 2
    values, weights = np.r_[audit[0], auroc.values], np.r_[1 / variance, auroc.weights]
    with_audit = Series(values, block_diag(variance, auroc.covariance), weights)
    if point := find_change(with_audit, _FALSE_ALARMS["audit"], FALL, falls_only=True):
        places = {name: getattr(point, name) - 1 for name in ("start", "stop", "earliest", "latest")}
        from_the_start = point.start == 1
        point = replace(point, usual=audit if from_the_start else point.usual, **places)
        yield Change("auroc", point, rose=False, from_the_start=from_the_start)


def _moves(measure: str, series: Series) -> Iterator[Change]:
    level = np.average(series.values, weights=series.weights)
    margin = least_flag_move(level) if measure == "flag_rate" else _LEAST_RATIO * level
    if point := find_change(series, _FALSE_ALARMS[measure], max(margin, 1e-9)):
        yield Change(measure, point, rose=point.changed[0] > point.usual[0])


def _share_changes(by_period: _ByPeriod, shares: list[Share]) -> Iterator[Change]:
    """Each input's clearest change."""
    patients = by_period.rows.patients
    clearest: dict[str, Change] = {}
    for about, what, marks in shares:
        counted = by_period.dated & ~np.isnan(marks)
        sizes = np.bincount(by_period.of_row[counted], minlength=by_period.count)
        # Where a period has no value at all, it is the input's absence that has changed.
        if not sizes.all() or np.ptp(np.bincount(by_period.of_row[counted], marks[counted]) / sizes) < LEAST_SHARE:
            continue
        point = find_change(by_period.ratio_series(marks), _FALSE_ALARMS["share"] / len(shares), LEAST_SHARE)
        if point is None or (about in clearest and clearest[about].point.score >= point.score):
            continue
        rose = point.changed[0] > point.usual[0]
        inside = (by_period.of_row >= point.start) & (by_period.of_row < point.stop)
        groups = [counted & inside, counted & ~inside]
        if counted.sum() < 100 * privacy.SMALLEST_GROUP:  # whole percentages could still tell the undated rows' share
            groups.append(~by_period.dated & ~np.isnan(marks))
        may_tell = all(privacy.may_count(marks[rows] == 1, patients[rows]) for rows in groups)
        usual, changed = (tuple(np.round(one, 2)) if may_tell else _WITHHELD for one in (point.usual, point.changed))
        point = replace(point, usual=usual, changed=changed)
        clearest[about] = Change("share", point, rose, about, what)
    yield from clearest.values()


def _patients_for_two_periods(rows: DatedRows, dated: np.ndarray) -> float:
    """From the share of the rarest class, which counts as 11 patients if it has fewer. 0 if they are enough."""
    rarest = min(
        privacy.group_size(dated & (rows.y == label), rows.patients) for label in np.unique(rows.y[rows.ranked])
    )
    wanted = 3 * privacy.SMALLEST_GROUP  # as no period ends just where it is full
    patients = privacy.group_size(dated, rows.patients)
    return patients * wanted / max(rarest, privacy.SMALLEST_GROUP) if rarest < wanted else 0
