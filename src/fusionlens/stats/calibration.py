"""How far forecast probabilities are from what happens."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.stats.estimates import mean, rate

BINS = 10
ROWS_A_BIN = 10  # fewer rows get fewer bins
TOLERANCE = 0.05  # the calibration error up to which forecasts count as holding


@dataclass(frozen=True)
class Calibration:
    """Forecasts against outcomes in ten bins of equal count.

    Attributes:
        bins: `rows`, the mean `forecast`, and the `observed` rate with `low` and `high`.
        error: the root mean square of their gaps. It includes the noise of the bins.
        noise: the `error` that perfect forecasts would show on this many patients.
        low, high: the 95% interval of the error that endless rows would show. It may lie below `error`.
    """

    bins: pd.DataFrame
    error: float
    low: float
    high: float
    noise: float

    @property
    def holds(self) -> bool | None:
        """Whether the true error is within `TOLERANCE`; None where there are too few rows to tell."""
        if self.high <= TOLERANCE:
            return True
        beyond_noise = self.error**2 - self.noise**2 > TOLERANCE**2
        return False if beyond_noise and self.low > TOLERANCE / 2 else None


def equal_count_bins(values: np.ndarray, count: int) -> np.ndarray:
    """Each row's bin, numbered from 0 with none empty. Equal values share a bin."""
    ordered = np.sort(values)
    edges = np.unique(ordered[np.arange(count) * len(values) // count])
    return np.searchsorted(edges, values, side="right") - 1


def binned_rates(values: np.ndarray, events: np.ndarray, patients: np.ndarray, bins: np.ndarray) -> pd.DataFrame:
    """A row a bin: its `rows`, its mean of `values`, and the `observed` rate of `events` with `low` and `high`."""
    sizes = np.bincount(bins)
    rates = [rate(events[bins == b], patients[bins == b]).triple for b in range(len(sizes))]
    table = pd.DataFrame(rates, columns=["observed", "low", "high"])
    return table.assign(rows=sizes, value=np.bincount(bins, values) / sizes)


def calibration(forecast: np.ndarray, events: np.ndarray, patients: np.ndarray, *, seed: int = 0) -> Calibration:
    """Judge `forecast` probabilities of boolean `events`. Rows without a forecast (NaN) are left out."""
    known = ~np.isnan(forecast)
    if not known.any():
        empty = pd.DataFrame(columns=["observed", "low", "high", "rows", "forecast"], dtype=float)
        return Calibration(empty, np.nan, np.nan, np.nan, np.nan)
    forecast, events, patients = forecast[known], events[known], patients[known]
    bins = equal_count_bins(forecast, int(np.clip(len(forecast) // ROWS_A_BIN, 1, BINS)))
    table = binned_rates(forecast, events, patients, bins).rename(columns={"value": "forecast"})
    sizes = table["rows"].to_numpy()
    gaps = (table["observed"] - table["forecast"]).to_numpy()
    errors = events - forecast
    seen_variance = [np.sum(mean(errors[bins == b], patients[bins == b]).influence ** 2) for b in range(len(sizes))]
    # A bin in which nothing went wrong shows no spread, so its forecasts say how much there should be.
    expected_variance = np.bincount(bins, forecast * (1 - forecast)) / sizes**2
    variance = np.maximum(seen_variance, expected_variance)
    scale = np.sqrt(sizes / sizes.sum())
    low, high = _true_error(scale * gaps, scale * np.sqrt(variance), seed)
    error = float(np.linalg.norm(scale * gaps))
    noise = float(np.sqrt(scale**2 @ variance))
    return Calibration(table, error, low, high, noise)


def _true_error(gaps: np.ndarray, spread: np.ndarray, seed: int) -> tuple[float, float]:
    """The true lengths of `gaps` under which, with noise of this `spread` added, their seen length is not extreme."""
    seen_length = float(np.linalg.norm(gaps))
    noise_length = float(np.linalg.norm(spread))
    noise = np.random.default_rng(seed).normal(size=(1000, len(gaps))) * spread
    true_lengths = np.linspace(0, seen_length + 4 * noise_length, 100)[:, None]
    squares = true_lengths**2 + 2 * true_lengths * (noise @ gaps) / (seen_length or 1) + (noise**2).sum(1)
    small_squares, large_squares = np.maximum.accumulate(np.quantile(squares, [0.025, 0.975], axis=1), axis=1)
    low = float(np.interp(seen_length**2, large_squares, true_lengths[:, 0]))
    high = float(np.interp(seen_length**2, small_squares, true_lengths[:, 0]))
    # Unusually small gaps are luck, and no proof of a perfect curve.
    return low, min(max(high, noise_length), 1)
