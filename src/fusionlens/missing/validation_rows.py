"""The validation rows that stand for each pattern of absence, and the threshold that they choose for it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fusionlens import privacy
from fusionlens.head import CheckedSample, Folds, Predictor
from fusionlens.head.predictor import require_inputs
from fusionlens.missing.patterns import by_pattern
from fusionlens.stats.estimates import difference, measure_predictions, rate
from fusionlens.stats.metrics import predictions_at

FEWEST_ROWS = 50  # that may stand for a pattern
_USUAL_SHARE = 0.05  # of the rows


def usual_gaps(missing: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """The inputs whose absence makes no pattern, (inputs,): those that are often absent, where gaps are everywhere.

    With lab values in intensive care, hardly any row is complete and most patterns occur a few times. The rows that
    could be masked to one are then few, and sicker than the rest, so a curve on the rows as they come is better.
    """
    in_common_patterns = sum(len(rows) for _, rows in by_pattern(missing) if len(rows) >= 2 * FEWEST_ROWS)
    gaps_are_everywhere = missing.any(1).mean() > 0.9 and in_common_patterns < len(missing) / 2
    if not gaps_are_everywhere:
        return np.zeros(missing.shape[1], bool)
    patients_lacking = np.array([privacy.group_size(lacking, patients) for lacking in missing.T])
    return (missing.mean(0) >= _USUAL_SHARE) & (patients_lacking >= privacy.SMALLEST_GROUP)


class ValidationRows:
    """Labelled rows that can be masked to any pattern of absence, (inputs,), which holds no usual gap.

    Args:
        usual: the usual gaps (inputs,), if they were settled before. See `usual_gaps`.
        telling: the telling gaps (inputs,), if they were settled before.

    Attributes:
        missing: what each row lacks besides the usual gaps, (rows, inputs).
    """

    def __init__(
        self,
        predictor: Predictor,
        rows: CheckedSample,
        usual: np.ndarray | None = None,
        telling: np.ndarray | None = None,
    ) -> None:
        self.predictor = predictor
        self.rows = rows
        self.y = rows.labels
        self.usual = usual_gaps(rows.missing, rows.patients) if usual is None else usual
        self.missing = rows.missing & ~self.usual
        if telling is not None:
            self.telling = telling

    @cached_property
    def telling(self) -> np.ndarray:
        """The inputs (inputs,) whose absence tells of the label, so that rows with and without them share a threshold.

        A threshold for each pattern would flag about as many in each, and so discard what the gaps tell.
        They are shared only where that clearly does better on these rows, and never where there is a target to meet.
        """
        none = np.zeros_like(self.usual)
        if self.predictor.operating_point.kind != "balanced" or self.predictor.classes != 2:
            return none
        suspects = np.array([self._goes_with_label(lacking) for lacking in self.missing.T], bool)
        if not suspects.any():
            return none
        logits = self.predictor.logits(self.rows.z)
        shared, apart = (
            measure_predictions(rows.predictions(logits, self.missing), self.y, self.rows.patients, binary=True)
            for rows in (ValidationRows(self.predictor, self.rows, self.usual, gaps) for gaps in (suspects, none))
        )
        return suspects if difference(shared["balanced_accuracy"], apart["balanced_accuracy"]).low > 0 else none

    def positions_for(self, pattern: np.ndarray) -> np.ndarray:
        """The rows that have every input which `pattern` has; where those are few, also the nearest to that."""
        if not self._has_gaps:
            return np.arange(len(self.y))
        further_gaps = self.missing[:, ~pattern].sum(1)
        enough = min(max(FEWEST_ROWS, len(further_gaps) // 10), len(further_gaps))
        allowed = np.partition(further_gaps, enough - 1)[enough - 1]
        while allowed < further_gaps.max() and self.is_small_group(further_gaps <= allowed):
            allowed += 1
        return np.flatnonzero(further_gaps <= allowed)

    def is_small_group(self, rows: np.ndarray) -> bool:
        """Whether these rows, a mask or positions, belong to so few patients that nothing may be fitted on them."""
        return privacy.is_small(int(np.count_nonzero(np.bincount(self.rows.patients[rows]))))

    def masked(self, pattern: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The rows at `positions`, without the inputs in `pattern`."""
        z = self.rows.z if len(positions) == len(self.rows) else self.rows.z[positions]
        if not pattern.any():
            return z
        return require_inputs(self.predictor, "A pattern of absence").without(z, pattern)

    def logits(self, pattern: np.ndarray, masked: np.ndarray) -> np.ndarray:
        """The output for rows that were `masked` to `pattern`."""
        if pattern.any() and pattern.all():  # with nothing left, all rows tie, and rounding must not rank them
            return self.predictor.logits(masked[:1]).repeat(len(masked), 0)
        return self.predictor.logits(masked)

    def deciding(self, missing: np.ndarray) -> np.ndarray:
        """The gaps (..., inputs) that decide which threshold a row gets."""
        return missing & ~self.usual & ~self.telling

    def cut(self, pattern: np.ndarray, logits: np.ndarray | None = None) -> float:
        """The threshold for rows with this pattern, as log-odds. Every threshold that is used comes from here.

        Args:
            logits: those of all the rows without the pattern's `deciding` inputs, if they are at hand.
        """
        point = self.predictor.operating_point
        if self.predictor.classes != 2 or not point.is_fitted:
            return self.predictor.cut_for(np.empty((0, 1)), self.y[:0])
        positions, score = self.choosers(pattern, logits)
        return point.cut(score, self.y[positions])

    def choosers(self, pattern: np.ndarray, logits: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The positions and log-odds of the rows that choose a pattern's threshold. The arguments are `cut`'s."""
        point = self.predictor.operating_point
        pattern = self.deciding(pattern)
        positions = self.positions_for(pattern | self.telling)
        if point.is_rate:
            positions = self._with_enough_counted(pattern, positions)
        outputs = self.logits(pattern, self.masked(pattern, positions)) if logits is None else logits[positions]
        score = outputs[:, 0]
        if point.is_rate and self._has_gaps:
            speaking = self._speaking_for(pattern, positions, score)
            return positions[speaking], score[speaking]
        return positions, score

    def cuts(self, missing: np.ndarray) -> np.ndarray:
        """The threshold of each row with these gaps (rows, inputs), as log-odds."""
        return row_values(self.deciding(missing), self.cut)

    def predictions(self, logits: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """The predictions for rows with these logits and gaps. As in scoring, each pattern has its own threshold."""
        return predictions_at(logits, self.cuts(missing))

    @cached_property
    def _has_gaps(self) -> bool:
        return bool(self.missing.any())

    def _with_enough_counted(self, pattern: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """These positions; or, where they hold too few cases to meet a target on, also the nearest other rows."""
        point = self.predictor.operating_point
        counted = point.counted(self.y)
        enough = min(max(privacy.SMALLEST_GROUP, point.fewest_rows), int(counted.sum()))
        if np.count_nonzero(counted[positions]) >= enough:
            return positions
        further_gaps = self.missing[:, ~pattern].sum(1)
        return np.flatnonzero(further_gaps <= np.sort(further_gaps[counted])[enough - 1])

    def _speaking_for(self, pattern: np.ndarray, positions: np.ndarray, score: np.ndarray) -> np.ndarray:
        """The mask of the rows at `positions` on which to meet the target.

        Patients who were not tested differ from those who were masked to look so. They speak for themselves where
        they are many, or where the threshold of all clearly misses the target in them.
        """
        point = self.predictor.operating_point
        y = self.y[positions]
        true_to_pattern = (self.missing[positions] == pattern).all(1)
        counted = true_to_pattern & point.counted(y)
        everyone = np.ones(len(positions), bool)
        if not counted.any() or self.is_small_group(positions[counted]):
            return everyone
        if np.count_nonzero(counted) >= max(FEWEST_ROWS, point.fewest_rows):
            return true_to_pattern
        against = rate(point.is_against(score, point.cut(score, y)), self.rows.patients[positions], counted)
        return true_to_pattern if against.low > point.allowance else everyone

    def _goes_with_label(self, lacking: np.ndarray) -> bool:
        """Whether the rows in this mask are clearly more of one class than of the other."""
        if not lacking.any() or self.is_small_group(lacking):
            return False
        gap = difference(*(rate(lacking, self.rows.patients, self.y == label) for label in (0, 1)))
        return gap.low > 0 or gap.high < 0


def row_values(patterns: np.ndarray, value_of: Callable[[np.ndarray], float]) -> np.ndarray:
    """For each row, the value of its pattern (rows, inputs). Each distinct pattern is asked for once."""
    values = np.empty(len(patterns))
    for pattern, positions in by_pattern(patterns):
        values[positions] = value_of(pattern)
    return values


def pooled_cuts(folds: Folds) -> np.ndarray:
    """Each pooled row's threshold as log-odds: that of its pattern of absence, from its fold's validation rows."""
    by_fold = [ValidationRows(fold.predictor, fold.validation).cuts(fold.test.missing) for fold in folds.members]
    return np.concatenate(by_fold)


def pooled_predictions(folds: Folds, logits: np.ndarray) -> np.ndarray:
    """The prediction for each pooled row, from its `logits` and the thresholds of its fold's validation rows."""
    return predictions_at(logits, pooled_cuts(folds))
