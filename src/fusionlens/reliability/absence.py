"""Two ways to allow for an absent input, put to the test: a refitted curve, and the published linear rule."""

from typing import Literal

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.head import CheckedSample, InputPredictor, Sample
from fusionlens.missing.patterns import by_pattern
from fusionlens.reliability.estimator import Reliability
from fusionlens.reliability.state import Curves, curve_position
from fusionlens.stats.calibration import calibration

MAX_INPUTS = 8  # that are taken away in turn
_MAX_PATTERNS = 5  # of the test rows; each costs a fit for each input
_STEPS = 30  # of the log-odds
_WAYS: tuple[Literal["refit", "linear"], ...] = ("refit", "linear")


def compare_with_rule(
    predictor: InputPredictor, curves: Curves, validation: CheckedSample, test: CheckedSample, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Take each important input from the test rows, and judge both ways to allow for it.

    Returns:
        The `absence`, `absence_bins` and `absence_lines` of a `ReliabilityAssessment`.
    """
    reference = Sample(validation.z, validation.y, validation.patients, validation.missing)
    ways = {way: Reliability.restore(predictor, curves, reference, absence=way) for way in _WAYS}
    usual = predictor.layout.mask(curves.usual_gaps)
    positions = _rows_of_common_patterns(test.missing & ~usual, test.patients)
    z = test.z[positions]
    y = test.labels[positions]
    patients = test.patients[positions]

    errors = {}
    bins, lines = [], []
    # A usual gap has no curve to compare, so those inputs come last.
    for absent in np.lexsort((-np.array(curves.importance), usual))[:MAX_INPUTS]:
        name = predictor.layout.names[absent]
        missing = test.missing[positions] | predictor.layout.mask(name)
        errors[name] = {"share": curves.importance[absent]}
        stated = pd.DataFrame({"log_odds": curve_position(predictor.logits(predictor.without(z, missing)))})
        for way, reliability in ways.items():
            predicted = reliability.predict(z, missing=missing)
            stated[way] = predicted["reliability"].to_numpy()
            right = predicted["prediction"].to_numpy() == y
            calibrated = calibration(stated[way].to_numpy(), right, patients, seed=seed)
            errors[name] |= {way: calibrated.error, f"{way}_low": calibrated.low, f"{way}_high": calibrated.high}
            bins.append(calibrated.bins.assign(input=name, way=way))
        lines.append(_by_step(stated, patients, name))
    table = pd.DataFrame.from_dict(errors, "index")
    return table, pd.concat(bins, ignore_index=True), pd.concat(lines, ignore_index=True)


def _rows_of_common_patterns(missing: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """The positions of the rows with the commonest patterns; of all rows, if leaving out the rest would count a few."""
    is_common = np.zeros(len(missing), bool)
    for _, positions in by_pattern(missing)[:_MAX_PATTERNS]:
        is_common[positions] = True
    return np.flatnonzero(is_common) if privacy.may_count(is_common, patients) else np.arange(len(missing))


def _by_step(stated: pd.DataFrame, patients: np.ndarray, name: str) -> pd.DataFrame:
    """The means of `stated` in each step of its `log_odds`, and the `share` of rows there, without the input `name`.

    If only categories are left, a step may be one of them. So small groups are withheld.
    """
    steps = pd.cut(stated["log_odds"], _STEPS, labels=False).to_numpy()
    by_step = stated.groupby(steps)
    hidden = privacy.hidden_groups(pd.Series(patients).groupby(steps).nunique().to_numpy())
    return by_step.mean().assign(input=name, share=by_step.size() / len(stated))[~hidden]
