"""DeLong's placements, from which AUROC and its variance both follow."""

import numpy as np


def placements(score: np.ndarray, positive: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """For each row, how many rows of the other class it is ranked rightly against. A tie counts as half.

    Args:
        score: (rows,), where higher stands for positive.
        positive: (rows,), bool.
        out: an array of floats to fill, if not a new one.

    Example:
        >>> placements(np.array([0.1, 0.4, 0.4, 0.9]), np.array([False, False, True, True])).tolist()
        [2.0, 1.5, 1.5, 2.0]
    """
    order = score.argsort()
    ranked = score.take(order)
    is_case = positive.take(order)
    cases_so_far = is_case.cumsum(dtype=np.int32)
    rows_so_far = np.arange(1, len(score) + 1, dtype=np.int32)
    cases = int(cases_so_far[-1])
    tied_with_next = ranked[1:] == ranked[:-1]
    if tied_with_next.any():
        run_ends = np.append(np.flatnonzero(~tied_with_next), len(score) - 1)
        cases_so_far = _halfway_through_runs(cases_so_far, run_ends)
        rows_so_far = _halfway_through_runs(rows_so_far, run_ends)
    if out is None:
        out = np.empty(len(score))
    # A case gets the controls below it, and a control the cases above it. One sum is quicker than `np.where`.
    out[order] = is_case * (rows_so_far - cases) + cases - cases_so_far
    return out


def _halfway_through_runs(running_count: np.ndarray, run_ends: np.ndarray) -> np.ndarray:
    """Give every row in a run of ties the mean of the count before the run and the count after it."""
    halfway = np.convolve(running_count[run_ends], [0.5, 0.5])[:-1]
    return np.repeat(halfway, np.diff(run_ends, prepend=-1))
