"""Patterns of absence: boolean arrays (patterns, inputs) in which True is absent."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd

from fusionlens.head import Layout

MAX_EXHAUSTIVE = 12  # inputs up to which every subset is measured
MAX_PAIRED = 32  # past this many inputs, only the most important ones are paired
MAX_OBSERVED = 200


def subsets(inputs: int, sizes: Iterable[int], among: Iterable[int] | None = None) -> np.ndarray:
    """Every pattern in which a number of inputs in `sizes` is absent."""
    pool = range(inputs) if among is None else sorted(among)
    chosen = [subset for size in sizes for subset in combinations(pool, size)]
    patterns = np.zeros((len(chosen), inputs), bool)
    for pattern, subset in zip(patterns, chosen, strict=True):
        pattern[list(subset)] = True
    return patterns


def by_pattern(missing: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each pattern that occurs, with the positions of its rows. The commonest comes first."""
    if (missing == missing[0]).all():
        return [(missing[0], np.arange(len(missing)))]
    groups = pd.DataFrame(packed := np.packbits(missing, axis=1)).groupby(list(range(packed.shape[1]))).indices
    return [(missing[rows[0]], rows) for rows in sorted(groups.values(), key=len, reverse=True)]


def observed(missing: np.ndarray, limit: int = MAX_OBSERVED) -> np.ndarray:
    """The commonest patterns among these rows."""
    return np.array([pattern for pattern, _ in by_pattern(missing)[:limit]])


def named(layout: Layout, patterns: Iterable[Iterable[str]]) -> np.ndarray:
    return np.array([layout.mask(names) for names in patterns], bool).reshape(-1, len(layout.names))


def distinct(*patterns: np.ndarray) -> np.ndarray:
    """Without repeats, from the fewest absent inputs to the most, and then in the order of the inputs."""
    unique = np.unique(np.concatenate(patterns), axis=0)[::-1]
    return unique[np.argsort(unique.sum(1), kind="stable")]


def to_measure(missing: np.ndarray, shares: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """Every subset; or, past a dozen inputs, singles, pairs, those that occur and those requested.

    Nothing absent always comes first, and everything absent last.
    """
    inputs = missing.shape[1]
    if inputs <= MAX_EXHAUSTIVE:
        return subsets(inputs, range(inputs + 1))
    pairs = subsets(inputs, [2], np.argsort(-shares, kind="stable")[:MAX_PAIRED])
    return distinct(subsets(inputs, [0, 1, inputs]), pairs, observed(missing), requested)
