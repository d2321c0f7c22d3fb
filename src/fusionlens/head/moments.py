"""What a head keeps of its training rows: aggregates only."""

from dataclasses import dataclass

import numpy as np

from fusionlens.head.layout import Layout

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Moments:
    """The mean and covariance of the training rows' fusion features, and what stands for an absent input.

    Example:
        >>> moments = Moments.of(np.array([[50.0], [70.0]]), Layout(("age",), (1,)))
        >>> moments.mean, moments.covariance
        (array([60.]), array([[200.]]))
    """

    mean: np.ndarray  # (columns,)
    covariance: np.ndarray  # (columns, columns)
    absent: np.ndarray  # (columns,), what the model receives for an absent input
    count: int  # of the training rows
    codes: tuple[int, ...] = ()  # columns of integer category codes, which mean nothing in between

    @classmethod
    def of(cls, z: np.ndarray, layout: Layout, absent: np.ndarray | None = None) -> "Moments":
        """The moments of training rows `z` (rows, columns).

        Unless `absent` is given, an absent input takes its mean, or its most frequent category.
        """
        mean = z.mean(0, dtype=np.float64)
        products = np.zeros((len(mean), len(mean)))
        for start in range(0, len(z), _ROWS_AT_ONCE):
            centred = z[start : start + _ROWS_AT_ONCE] - mean
            products += centred.T @ centred
        covariance = products / max(len(z) - 1, 1)
        if absent is None:
            absent = mean.copy()
            for name in layout.categorical:
                levels, counts = np.unique(z[:, layout.slices[name]], axis=0, return_counts=True)
                absent[layout.slices[name]] = levels[counts.argmax()]
        return cls(mean, covariance, np.asarray(absent, dtype=np.float64), len(z), _code_columns(z, layout))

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

    @property
    def could_be_shares(self) -> np.ndarray:
        """True for each column whose mean and variance allow that all its values lie between 0 and 1."""
        variance = np.diag(self.covariance) * (self.count - 1) / max(self.count, 1)
        return variance < self.mean * (1 - self.mean)

    def examples(self, count: int) -> np.ndarray:
        """Made-up rows close to the baseline, to try a head on. A column that may be a probability stays one."""
        rows = self.baseline + self.spread / 100 * np.random.default_rng(0).standard_normal((count, len(self.mean)))
        return np.where(self.could_be_shares & ((rows <= 0) | (rows >= 1)), self.baseline, rows)


def _code_columns(z: np.ndarray, layout: Layout) -> tuple[int, ...]:
    """The columns that are a whole categorical input, and hold whole numbers other than 0 and 1."""
    codes = []
    for name, columns in layout.slices.items():
        values = z[:, columns]
        is_one_column = name in layout.categorical and values.shape[1] == 1
        if is_one_column and (values % 1 == 0).all() and not np.isin(values, (0, 1)).all():
            codes.append(columns.start)
    return tuple(codes)
