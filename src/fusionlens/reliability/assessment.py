"""Everything that an audit says about reliability."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from fusionlens.head import CheckedSample, FusionHead, Sample
from fusionlens.missing.patterns import by_pattern
from fusionlens.reliability.curves import Curves, position
from fusionlens.reliability.embedding import NEIGHBOURS
from fusionlens.reliability.estimator import Reliability
from fusionlens.reliability.evaluation import ReliabilityEvaluation, merits
from fusionlens.reliability.held_out import HeldOut, ModelOutputs
from fusionlens.reliability.scores import DEFAULT, SCORES, ScoreFitter, check_score
from fusionlens.reliability.tracing import dots, trace
from fusionlens.stats.calibration import calibration
from fusionlens.stats.metrics import predictions_at
from fusionlens.stats.threads import one_blas_thread

MAX_COMPARED = 8  # inputs for which equation 6.11 is put to the test
_STEPS, _FEWEST = 30, 3  # steps of the log-odds, and the rows that one needs to be drawn
_WAYS: tuple[Literal["refit", "linear"], ...] = ("refit", "linear")


@dataclass(frozen=True)
class ReliabilityAssessment:
    """Aggregates only.

    Attributes:
        curves: the state to store. `test`: the chosen score, judged on the test rows.
        scores: a row a score, with its `merits` on the test rows. `lines` and `dots` draw them (see `tracing`).
        absence: a row for each important input taken away: its `share`, and the calibration error of the `refit`
            curve and of the `linear` equation 6.11, with intervals.
        absence_bins: the calibration bins behind those errors, by `input` and `way`.
        absence_lines: by `input`, both curves over the model's `log_odds`, and the `share` of test rows there.
    """

    curves: Curves
    test: ReliabilityEvaluation
    scores: pd.DataFrame
    lines: pd.DataFrame
    dots: pd.DataFrame
    absence: pd.DataFrame
    absence_bins: pd.DataFrame
    absence_lines: pd.DataFrame
    notes: tuple[str, ...]  # about the held-out rows
    score_notes: tuple[str, ...]


@one_blas_thread
def assess_reliability(
    head: FusionHead,
    validation: Sample,
    test: Sample,
    shares: pd.DataFrame,
    *,
    score: str | None = None,
    compare: Iterable[str] | None = None,
    patterns: Iterable[Iterable[str]] = (),
    seed: int = 0,
) -> ReliabilityAssessment:
    """Fit curves on `validation` and judge them on `test`.

    `compare` names the scores to judge beside `score`; all by default. `patterns` get a stored curve besides the
    likely ones.
    """
    wanted = {check_score(name) for name in (score, *(SCORES if compare is None else compare))}
    names = [name for name in SCORES if name in wanted]
    held, judged = head.rows_of(validation), head.rows_of(test)
    fitted = Reliability(head, score, shares=shares, seed=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the report shows them as notes
        fitted.fit(held.z, held.y, patients=held.patients, missing=held.missing)
    curves, scores = fitted.to_curves(patterns), ScoreFitter(HeldOut(head, held, seed=seed), seed)
    table, lines, points = _compare_scores(names, scores, curves, judged, seed)
    absence, absence_bins, absence_lines = _compare_with_rule(head, curves, held, judged, seed)
    return ReliabilityAssessment(
        curves=curves,
        test=fitted.evaluate(
            judged.z, judged.y, patients=judged.patients, missing=judged.missing, groups=test.groups, seed=seed
        ),
        scores=table,
        lines=lines,
        dots=points,
        absence=absence,
        absence_bins=absence_bins,
        absence_lines=absence_lines,
        notes=fitted.notes,
        score_notes=tuple(note for name in names for note in scores.notes(name)),
    )


def _compare_scores(
    names: list[str], scores: ScoreFitter, curves: Curves, test: CheckedSample, seed: int
) -> tuple[pd.DataFrame, ...]:
    """As published: one curve a score for all rows as they come, and one threshold."""
    head, held, cut = scores.head, scores.held_out.rows, curves.patterns[0].cut
    fitted_on, judged_on = (
        ModelOutputs(rows.z, out := head.logits(rows.z), predictions_at(out, cut)) for rows in (held, test)
    )
    right, table, lines, points = judged_on.calls == test.labels, {}, [], []
    for name in names:
        if name == "umap" and len(held.z if head.train is None else head.train) <= NEIGHBOURS:
            continue
        fitted = scores.fit(name, fitted_on, np.arange(len(held)))
        values = fitted.measure(judged_on)
        stated = fitted.band_at(values, judged_on.calls)[0]
        table[name] = merits(stated, right, test.patients, calibration(stated, right, test.patients, seed=seed), seed)
        lines.append(trace(name, fitted.curves, cut))
        points.append(dots(name, values, judged_on.calls, right, test.patients))
    return pd.DataFrame.from_dict(table, "index"), *(pd.concat(parts, ignore_index=True) for parts in (lines, points))


def _compare_with_rule(
    head: FusionHead, curves: Curves, held: CheckedSample, test: CheckedSample, seed: int
) -> tuple[pd.DataFrame, ...]:
    """Take each important input from the test rows, and judge both ways to allow for it."""
    reference = Sample(held.z, held.y, held.patients, held.missing)
    default = replace(curves, score=DEFAULT)
    ways = {way: Reliability.restore(head, default, reference, absence=way) for way in _WAYS}
    usual = head.layout.mask(curves.usual_gaps)
    # Each further pattern costs a fit for each input.
    at = np.sort(np.concatenate([rows for _, rows in by_pattern(test.missing & ~usual)[:5]]))
    z, y, patients, table, bins, lines = test.z[at], test.labels[at], test.patients[at], {}, [], []
    # A usual gap has no curve to compare, so those inputs come last.
    for absent in np.lexsort((-np.array(curves.importance), usual))[:MAX_COMPARED]:
        name = head.layout.names[absent]
        missing = test.missing[at] | head.layout.mask(name)
        table[name] = {"share": curves.importance[absent]}
        line = pd.DataFrame({"log_odds": position(head.logits(head.rows(z, missing=missing).z))})
        for way, reliability in ways.items():
            predicted = reliability.predict(z, missing=missing)
            stated, right = predicted["reliability"].to_numpy(), predicted["prediction"].to_numpy() == y
            found = calibration(stated, right, patients, seed=seed)
            table[name] |= {way: found.error, f"{way}_low": found.low, f"{way}_high": found.high}
            bins.append(found.bins.assign(input=name, way=way))
            line[way] = stated
        by_step = line.groupby(pd.cut(line["log_odds"], _STEPS, labels=False).to_numpy())
        lines.append(by_step.mean().assign(input=name, share=by_step.size() / len(line))[by_step.size() >= _FEWEST])
    return pd.DataFrame.from_dict(table, "index"), *(pd.concat(parts, ignore_index=True) for parts in (bins, lines))
