"""One measure in all the groups of a column at once, with intervals by patient, differences and ratios.

The variances are those of `stats.estimates`, from each patient's influence. They are summed over "cells", which are
one patient's rows in one group, so a column costs one pass over the rows however many groups it has. A patient may be
in several groups. Differences and ratios then allow for that, by the method of variance estimates recovery (Newcombe
1998; Donner and Zou 2012).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fusionlens.stats.estimates import Z, area_under_roc, wilson


@dataclass(frozen=True)
class Cells:
    """The rows of each patient in each group.

    Attributes:
        of_row: each row's cell.
        group, patient: each cell's.
        groups: their number.
    """

    of_row: np.ndarray
    group: np.ndarray
    patient: np.ndarray
    groups: int

    @classmethod
    def of(cls, codes: np.ndarray, patients: np.ndarray, groups: int) -> "Cells":
        """From each row's group and patient, as codes from 0."""
        of_row, keys = pd.factorize(patients.astype(np.int64) * groups + codes)
        return cls(of_row, keys % groups, keys // groups, groups)

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """The sums of the cells' `values` in each group."""
        return np.bincount(self.group, values, self.groups)

    def by_patient(self, values: np.ndarray) -> np.ndarray:
        """For each cell, the sum of `values` over all its patient's cells."""
        return np.bincount(self.patient, values)[self.patient]

    @cached_property
    def rows_by_group(self) -> list[np.ndarray]:
        """The positions of each group's rows."""
        codes = self.group[self.of_row]
        ends = np.bincount(codes, minlength=self.groups).cumsum()
        return np.split(np.argsort(codes.astype(np.int16), kind="stable"), ends[:-1])


@dataclass(frozen=True)
class Bounded:
    """Values with their 95% intervals, one for each group. All three are NaN where there is nothing to measure."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def columns(self, name: str) -> dict[str, np.ndarray]:
        """As a table's columns: `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def at(self, group: int) -> "Bounded":
        """One group's, for every group."""
        return Bounded(*(np.full(len(self.value), part[group]) for part in (self.value, self.low, self.high)))


@dataclass(frozen=True)
class GroupEstimates:
    """A measure in each group, and in all the patients outside each.

    Attributes:
        own, others: inside and outside each group.
        own_size, others_size: for a rate, the number of independent rows that would be as precise.
        weights: each group's part in the measure of several groups together.
        errors: each cell's influence on its group's value, times that group's weight.
    """

    cells: Cells
    own: Bounded
    others: Bounded
    own_size: np.ndarray
    others_size: np.ndarray
    weights: np.ndarray
    errors: np.ndarray

    def difference(self) -> Bounded:
        """Each group's value minus that of the others."""
        return _difference(self.own, self.others, self._correlation_with_others())

    def ratio_to_others(self) -> Bounded:
        """Each group's value over that of the others."""
        return ratio(self.own, self.others, self._correlation_with_others())

    def ratio_to(self, reference: int) -> Bounded:
        """Each group's value over that of the group `reference`, whose own ratio is exactly 1."""
        cells = self.cells
        variances = cells.by_group(self.errors**2)
        covariances = cells.by_group(self.errors * cells.by_patient(self.errors * (cells.group == reference)))
        correlation = _share(covariances, np.sqrt(variances * variances[reference]), 0)
        ratios = ratio(self.own, self.own.at(reference), correlation)
        ratios.low[reference] = ratios.high[reference] = ratios.value[reference]
        return ratios

    def variances(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the value inside each group, and of that outside it."""
        own, others, _ = _variances(self.cells, self.errors)
        return _share(own, self.weights**2, np.nan), _share(others, _outside(self.weights) ** 2, np.nan)

    def _correlation_with_others(self) -> np.ndarray:
        own, others, covariances = _variances(self.cells, self.errors)
        return _share(covariances, np.sqrt(own * others), 0)


def rates(cells: Cells, events: np.ndarray, among: np.ndarray) -> GroupEstimates:
    """The share of `events` in the rows of the mask `among`, with Wilson's interval. Both may also be weights."""
    sums = _Sums.of(cells, events, among)
    cell_rows = np.bincount(cells.of_row, among > 0)
    rows_inside = cells.by_group(cell_rows)
    bounds, sizes = [], []
    for (value, variance, _, patients), rows in zip(sums.sides(), (rows_inside, _outside(rows_inside)), strict=True):
        implied = _share(value * (1 - value), np.where(variance > 1e-20, variance, 0), np.nan)
        size = np.where(np.isnan(implied), patients, np.minimum(implied, rows))
        bounds.append(_wilson(value, size))
        sizes.append(size)
    own_size = np.minimum(sizes[0], _size_by_common_correlation(sums, cell_rows))
    return GroupEstimates(cells, bounds[0], bounds[1], own_size, sizes[1], sums.totals, sums.errors)


def _size_by_common_correlation(sums: "_Sums", cell_rows: np.ndarray) -> np.ndarray:
    """Each group's number of independent rows, if a patient's rows agree as much in it as in all groups together.

    A small group's own variance is lowest just where chance has made its rate extreme, so alone it finds false gaps.
    """
    rows = sums.cells.by_group(cell_rows)
    pairs = sums.cells.by_group(cell_rows * (cell_rows - 1))
    value = _share(sums.tops, sums.totals, 0)
    spread = value * (1 - value)
    excess = sums.errors @ sums.errors - spread @ rows
    correlation = np.clip(_share(excess, spread @ pairs, 1), 0, 1)
    return _share(rows**2, rows + correlation * pairs, 0)


def observed_over_expected(cells: Cells, y: np.ndarray, risks: np.ndarray) -> GroupEstimates:
    """The cases over the sum of the risks, with a score interval, in which the variance grows with the ratio."""
    sums = _Sums.of(cells, y, risks)
    bounds = []
    for value, variance, expected, _ in sums.sides():
        as_poisson = _share(np.ones(cells.groups), expected, np.nan)
        half = Z**2 / 2 * np.where(variance > 1e-20, _share(variance, value, np.nan), as_poisson)
        margin = np.sqrt(half**2 + 2 * half * value)
        bounds.append(Bounded(value, np.maximum(value + half - margin, 0), value + half + margin))
    return GroupEstimates(cells, bounds[0], bounds[1], sums.totals, sums.totals, sums.totals, sums.errors)


def aurocs(cells: Cells, scores: np.ndarray, y: np.ndarray, widening: float = 1.0) -> GroupEstimates:
    """The AUROC within each group. That of the others is the mean of theirs, weighted as in van Elteren's test.

    An AUROC of all the others together would count their differences in prevalence, and make every group look worse.
    """
    triples = np.full((3, cells.groups), np.nan)
    weights = np.zeros(cells.groups)
    errors = np.zeros(len(cells.group))
    for group, rows in enumerate(cells.rows_by_group):
        counts = np.bincount(y[rows])
        counts = counts[counts > 0]
        if len(counts) < 2:
            continue
        patients, own_cells = pd.factorize(cells.of_row[rows])
        area = area_under_roc(scores[rows], y[rows], patients).widened(widening)
        triples[:, group] = area.triple
        weights[group] = 1 / (1 / counts).sum()
        errors[own_cells] = weights[group] * area.influence

    value, low, high = np.nan_to_num(triples)
    others_weights = _outside(weights)
    others = _share(_outside(weights * value), others_weights, np.nan)
    variance = _share(_variances(cells, errors)[1], others_weights**2, np.nan)
    implied = _share(others * (1 - others), np.where(variance > 1e-20, variance, 0), np.nan)
    others_size = np.where(np.isnan(implied), others_weights, implied)
    pooled = _wilson(others, others_size)
    # A single other group keeps its own interval, which allows for the badly ranked patient who was not sampled.
    is_single = _outside(weights > 0) == 1
    others_low = np.where(is_single, _outside(low), pooled.low)
    others_high = np.where(is_single, _outside(high), pooled.high)
    others_bounds = Bounded(others, others_low, others_high)
    return GroupEstimates(cells, Bounded(*triples), others_bounds, weights, others_size, weights, errors)


def ratio(first: Bounded, second: Bounded, correlation: np.ndarray | float = 0.0) -> Bounded:
    """`first` over `second`, neither of which is negative. It is NaN where `second` is 0."""
    value = _share(first.value, second.value, np.nan)
    low = _least_ratio(first, second, correlation)
    high = _share(np.ones(len(value)), _least_ratio(second, first, correlation), np.inf)
    return Bounded(value, np.where(np.isnan(value), np.nan, low), np.where(np.isnan(value), np.nan, high))


def _least_ratio(first: Bounded, second: Bounded, correlation: np.ndarray | float) -> np.ndarray:
    """The ratio r under which the interval of first - r * second starts at 0, as in Fieller's theorem."""
    down = first.value - first.low
    up = second.high - second.value
    middle = first.value * second.value - correlation * down * up
    top = first.value**2 - down**2
    root = np.sqrt(np.maximum(middle**2 - top * (second.value**2 - up**2), 0))
    return _share(top, middle + root, 0)


def _difference(first: Bounded, second: Bounded, correlation: np.ndarray) -> Bounded:
    def reach(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(one**2 + other**2 - 2 * correlation * one * other, 0))

    value = first.value - second.value
    down = reach(first.value - first.low, second.high - second.value)
    up = reach(first.high - first.value, second.value - second.low)
    return Bounded(value, value - down, value + up)


@dataclass(frozen=True)
class _Sums:
    """A ratio of two sums in each group: `tops` over `totals`, from `patients` who add to the totals."""

    cells: Cells
    tops: np.ndarray
    totals: np.ndarray
    patients: np.ndarray
    others_patients: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, cells: Cells, top: np.ndarray, total: np.ndarray) -> "_Sums":
        cell_tops = np.bincount(cells.of_row, top)
        cell_totals = np.bincount(cells.of_row, total)
        tops = cells.by_group(cell_tops)
        totals = cells.by_group(cell_totals)
        counted = cell_totals > 0
        patients = cells.by_group(counted)
        everyone = np.count_nonzero(np.bincount(cells.patient, counted))
        only_here = cells.by_group(counted & (cells.by_patient(counted) == 1))
        residuals = cell_tops - _share(tops, totals, 0)[cells.group] * cell_totals
        correction = np.sqrt(patients / np.maximum(patients - 1, 1))
        return cls(cells, tops, totals, patients, everyone - only_here, residuals * correction[cells.group])

    def sides(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Inside each group and then outside it: the value, its variance, the total and the patients."""
        own_variances, others_variances, _ = _variances(self.cells, self.errors)
        parts = [
            (self.tops, self.totals, own_variances, self.patients),
            (_outside(self.tops), _outside(self.totals), others_variances, self.others_patients),
        ]
        return [
            (_share(tops, totals, np.nan), _share(variances, totals**2, np.nan), totals, patients)
            for tops, totals, variances, patients in parts
        ]


def _variances(cells: Cells, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each group: the sums over patients of their squared errors inside it, outside it, and of the products."""
    of_patient = cells.by_patient(errors)
    elsewhere = of_patient - errors
    total = errors @ of_patient
    outside = total - cells.by_group(of_patient**2 - elsewhere**2)
    outside[outside < 1e-9 * total] = 0  # what rounding leaves where only this group varies
    return cells.by_group(errors**2), outside, cells.by_group(errors * elsewhere)


def _wilson(value: np.ndarray, size: np.ndarray) -> Bounded:
    low, high = wilson(value, np.where(size > 0, size, np.nan))
    return Bounded(value, low, high)


def _outside(values: np.ndarray) -> np.ndarray:
    """For each group, the sum of the other groups' values."""
    return (1 - np.eye(len(values))) @ values


def _share(top: np.ndarray, bottom: np.ndarray, otherwise: float) -> np.ndarray:
    """`top` over `bottom` where that is above 0."""
    return np.divide(top, bottom, out=np.full(np.shape(top), float(otherwise)), where=bottom > 0)
