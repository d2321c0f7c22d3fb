"""The chapters on reliability: the curves, deferral and subgroups."""

from typing import Any

import pandas as pd

from fusionlens.auditing.breakdown_chapters import coverage_chapter, subgroup_chapters
from fusionlens.auditing.question import Inquiry, Question
from fusionlens.reliability import ReliabilityAssessment, ReliabilityEvaluation, assess_reliability
from fusionlens.reliability.plots import plot_absence, plot_calibration, plot_curves
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Note, Picture, Table, Text
from fusionlens.report.wording import cells, percent
from fusionlens.stats.calibration import Calibration

_DRAWN_INPUTS = 4


def reliability_chapters(assessment: ReliabilityAssessment, classes: tuple[str, ...]) -> list[Chapter]:
    test = assessment.test
    return [_curves_chapter(assessment, classes), coverage_chapter(test, classes), *subgroup_chapters(test)]


def calibration_sentence(found: Calibration, what: str) -> str:
    """Whether stated probabilities hold, in percentage points."""
    if found.bins.empty:
        return f"No row was in range, so {what} cannot be judged."
    low, high = round(100 * found.low), max(round(100 * found.high), 1)
    if found.holds:
        return f"{what.capitalize()} holds: it is typically off by at most {high} in 100."
    if found.holds is None:
        return f"There are too few patients to confirm {what}: it could be off by up to {high} in 100."
    return f"{what.capitalize()} does not hold: it is typically off by {low} to {high} in 100."


def calibration_caption(found: Calibration) -> str:
    return (
        f"Calibration error {found.error:.3f}; perfect forecasts would show about {found.noise:.3f} on so many "
        f"patients, and the true error is {found.low:.3f} to {found.high:.3f}."
    )


def calibration_summary(found: Calibration) -> dict[str, Any]:
    return {"error": found.error, "low": found.low, "high": found.high, "noise": found.noise, "holds": found.holds}


def calls_table(test: ReliabilityEvaluation, classes: tuple[str, ...], caption: str) -> Table:
    shown = {"Call": classes, "Rows": test.calls["rows"], "Mean stated reliability": test.calls["stated"]}
    return Table(pd.DataFrame(shown | {"Right": cells(test.calls, "accuracy", 3)}), caption)


def _curves_chapter(assessment: ReliabilityAssessment, classes: tuple[str, ...]) -> Chapter:
    test, score = assessment.test, assessment.curves.score
    lines, dots = (table[table["score"] == score] for table in (assessment.lines, assessment.dots))
    blocks: list[Block] = [
        Text(
            "A call's reliability is how often the model was right about held-out patients like this one, with the "
            f"same inputs missing. It is read from the {score} curve. {test.out_of_range:,} of the {test.rows:,} test "
            "rows are out of range: unlike the held-out rows, and so given no number."
        ),
        *map(Note, (*assessment.notes, *test.notes)),
        Picture.of(
            plot_curves(lines, dots, classes),
            "The curve for each call with its 95% band, from held-out rows. Dots are test rows in bins, with 95% "
            "intervals that should reach the curve.",
        ),
        Picture.of(
            test.plot(),
            f"Stated reliability on test rows; dots should lie on the line. {calibration_caption(test.calibration)}",
        ),
        calls_table(test, classes, "How often each kind of call was right on the test rows."),
    ]
    if test.risk is not None:
        drawn = plot_calibration({"test rows": test.risk}, "Calibrated risk", f"Rows that were {classes[1]}")
        blocks.append(Picture.of(drawn, f"Calibrated risk against the test rows. {calibration_caption(test.risk)}"))
    if usual := assessment.curves.usual_gaps:
        text = f"Gaps in {len(usual)} inputs are usual in this cohort, so one curve serves rows with or without those."
        blocks.insert(1, Text(text))
    blocks += [_scores(assessment, classes), _absence(assessment)]
    summary = {
        "score": score,
        "calibration": calibration_summary(test.calibration),
        "risk_calibration": None if test.risk is None else calibration_summary(test.risk),
        "out_of_range": test.out_of_range,
        "right_by_call": dict(zip(classes, test.calls["accuracy"], strict=True)),
        "scores": assessment.scores[["lowest", "highest", "rmse", "error", "brier"]].to_dict("index"),
    }
    return Chapter("Reliability", blocks, [_finding(test, classes, assessment.notes)], {"reliability": summary})


def _finding(test: ReliabilityEvaluation, classes: tuple[str, ...], notes: tuple[str, ...]) -> Finding:
    made = test.calls[test.calls["rows"] > 0].sort_values("accuracy", kind="stable")
    worst, best = (
        (classes[made.index[i]], percent(*made[["accuracy", "accuracy_low", "accuracy_high"]].iloc[i])) for i in (0, -1)
    )
    text = f"A call of “{worst[0]}” is right in {worst[1]} of cases"
    text += f", and one of “{best[0]}” in {best[1]}." if len(made) > 1 else ", and no other call was made."
    text += " " + calibration_sentence(test.calibration, "the reliability stated for a patient")
    doubtful = made["accuracy"].iloc[0] < 0.5 or test.calibration.holds is False or bool(notes)
    return Finding("Trust in a call", text, warning=doubtful)


def _scores(assessment: ReliabilityAssessment, classes: tuple[str, ...]) -> Details:
    scores = assessment.scores
    table = pd.DataFrame(
        {
            "Score": scores.index,
            "Lowest": scores["lowest"],
            "Highest": scores["highest"],
            "Mean stated": scores["stated"],
            "Accuracy": scores["accuracy"],
            "Weighted RMSE": scores["rmse"],
            "Calibration error": scores["error"],
            "True error": [f"{line.error_low:.3f} to {line.error_high:.3f}" for line in scores.itertuples()],
            "Brier score": cells(scores, "brier", 3),
        }
    )
    caption = (
        "On test rows. Granularity: a useful curve spans much, from lowest to highest. Convergence: its mean is the "
        "accuracy. Generalisation: the weighted RMSE against resampled bins, much of which is their noise. The Brier "
        "score weighs all three, and lower is better."
    )
    picture = Picture.of(
        plot_curves(assessment.lines, assessment.dots, classes),
        "Each score's curves with 95% bands, and test rows in bins. A flat curve cannot tell patients apart.",
    )
    return Details("The scores compared", [*map(Note, assessment.score_notes), picture, Table(table, caption)])


def _absence(assessment: ReliabilityAssessment) -> Details:
    absence = assessment.absence
    table = pd.DataFrame({"Missing": absence.index, "Importance": absence["share"]})
    for way, label in (("refit", "Refitted curve"), ("linear", "Equation 6.11")):
        table[label] = absence[way]
        table[f"{label}, true error"] = [
            f"{a:.3f} to {b:.3f}" for a, b in absence[[f"{way}_low", f"{way}_high"]].to_numpy()
        ]
    picture = Picture.of(
        plot_absence(assessment.absence_lines, assessment.absence_bins, list(absence.index[:_DRAWN_INPUTS])),
        "Above: the reliability that each way states, with the share of test rows in grey. Below: what came true, "
        "with 95% intervals; dots should lie on the line.",
    )
    text = Text(
        "With an input missing, the curve is fitted again on held-out rows without it. Equation 6.11 (Azmat 2023) "
        "instead lowers the complete curve by the input's share of importance."
    )
    caption = "Calibration error on test rows with one input taken away. Lower is better."
    return Details("Reliability with an input missing", [text, picture, Table(table, caption)])


def _answer(inquiry: Inquiry) -> ReliabilityAssessment:
    settings = inquiry.settings
    return assess_reliability(
        inquiry.predictor,
        inquiry.validation,
        inquiry.test,
        inquiry.earlier["importance"].shares,
        score=settings.score,
        compare=settings.compare,
        patterns=settings.patterns,
        seed=settings.seed,
    )


QUESTION = Question(
    name="reliability",
    title="Reliability",
    answer_type=ReliabilityAssessment,
    answer=_answer,
    chapters=lambda assessment, context: reliability_chapters(assessment, context.classes),
    preview=lambda assessment: assessment.test.plot(),
    takes=("importance",),
    uses=("audit", "subgroups", "seed"),
    node="fit_reliability_curves",
)
