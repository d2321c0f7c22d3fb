"""What a head keeps of its training rows: aggregates only."""

from dataclasses import dataclass

import numpy as np

from fusionlens.head.layout import Layout


@dataclass(frozen=True)
class Moments:
    mean: np.ndarray  # (columns,)
    covariance: np.ndarray  # (columns, columns)
    absent: np.ndarray  # (columns,), what the model receives for an absent input
    count: int
    codes: tuple[int, ...] = ()  # columns of integer category codes, which mean nothing in between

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
        single = [
            at.start for name, at in layout.slices.items() if name in layout.categorical and at.stop - at.start == 1
        ]
        codes = tuple(j for j in single if (z[:, j] % 1 == 0).all() and not np.isin(z[:, j], (0, 1)).all())
        return cls(mean, covariance / max(len(z) - 1, 1), np.asarray(absent, dtype=np.float64), len(z), codes)

    @property
    def baseline(self) -> np.ndarray:
        """What attribution compares a row with: the mean, and for a category code its value when absent."""
        baseline = np.array(self.mean)
        baseline[list(self.codes)] = self.absent[list(self.codes)]
        return baseline

    @property
    def spread(self) -> np.ndarray:
        """The scale on which each column may be nudged: its standard deviation, and 0 for a category code."""
        spread = np.sqrt(np.diag(self.covariance))
        spread[list(self.codes)] = 0
        return spread

    def examples(self, count: int) -> np.ndarray:
        """Made-up rows close to the baseline, to try a head on."""
        return self.baseline + self.spread / 100 * np.random.default_rng(0).standard_normal((count, len(self.mean)))
