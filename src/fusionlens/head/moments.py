"""What a head keeps of its training rows: aggregates only."""

from dataclasses import dataclass

import numpy as np

from fusionlens.head.layout import Layout


@dataclass(frozen=True)
class Moments:
    mean: np.ndarray  # (columns,), the baseline for attribution
    covariance: np.ndarray  # (columns, columns)
    absent: np.ndarray  # (columns,), what the model receives for an absent input
    count: int

    @classmethod
    def of(cls, z: np.ndarray, layout: Layout, absent: np.ndarray | None = None) -> "Moments":
        """Unless `absent` is given, an absent input takes its mean, or its most frequent category."""
        mean = z.mean(0, dtype=np.float64)
        covariance = np.zeros((len(mean), len(mean)))
        for start in range(0, len(z), 8192):
            centred = z[start : start + 8192] - mean
            covariance += centred.T @ centred
        if absent is None:
            absent = mean.copy()
            for name in layout.categorical:
                levels, counts = np.unique(z[:, layout.slices[name]], axis=0, return_counts=True)
                absent[layout.slices[name]] = levels[counts.argmax()]
        return cls(mean, covariance / max(len(z) - 1, 1), np.asarray(absent, dtype=np.float64), len(z))
