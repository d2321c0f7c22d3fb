"""What is lost when inputs are missing, and which are worth their cost?"""

from typing import Any

import pandas as pd

from fusionlens.auditing.question import WHOLE_INPUTS, Inquiry, Question
from fusionlens.missing import MissingAssessment, assess_missing
from fusionlens.missing.costs import TOLERANCE
from fusionlens.missing.linear_rule import published_method
from fusionlens.missing.plots import plot_costs, plot_expected, plot_forecasts, plot_rules
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Note, Picture, Table, Text
from fusionlens.report.wording import cells, estimate, listed, triple
from fusionlens.stats.metrics import METRICS, metric_label

MAX_ROWS = 300
_NAMED = 3  # inputs that a finding names one by one


def missing_chapter(assessment: MissingAssessment) -> Chapter:
    """The performance to expect without each input, the cheapest sets, and how well the forecasts held."""
    table = assessment.table
    test = assessment.test
    label = metric_label(test.metric)
    singles = table[table["missing"].map(len) == 1].sort_values("loss", ascending=False, kind="stable")
    blocks: list[Block] = [
        Text(
            "Each subset of the inputs was taken from the held-out rows and replaced as the model would replace it. "
            "What an input is worth is read from AUROC, which no threshold or prevalence can flatter."
        ),
        *_warnings(assessment),
        Table(
            _metrics(table.loc[[0, *singles.index]]),
            "Expected performance without each input, on held-out rows, at the threshold chosen for that case.",
        ),
        Picture.of(
            plot_expected(table, test.metric, test.table),
            f"{label} with inputs missing, and its 95% interval. The farther left of the dotted line, the more is "
            "lost. The test rows should fall in or near the interval.",
        ),
    ]
    occurring = table[table["rows"] > 0].nlargest(10, "rows")
    if len(occurring) > 1:
        shown = _metrics(occurring).assign(**{"Held-out rows": occurring["rows"]})
        blocks.append(Table(shown, "The commonest patterns of absence in this cohort, each imposed on all rows."))
    findings = [_finding(assessment, singles)]
    if assessment.cheapest is not None:
        blocks += _costs(assessment, assessment.cheapest)
        findings.append(_cost_finding(assessment, assessment.cheapest))
    blocks += _forecasts(assessment)
    return Chapter("Missing inputs", blocks, findings, {"missing": _summary(assessment, singles)})


def _auroc(line: Any) -> str:
    return estimate(*triple(line, "auroc"))


def _subsets(table: pd.DataFrame) -> pd.Series:
    """Each subset's name. A * marks one prediction for every patient."""
    names = table["missing"].map(lambda absent: ", ".join(absent) or "nothing")
    return names.mask(table["one_class"], names + " *")


def _metrics(table: pd.DataFrame) -> pd.DataFrame:
    order = ["auroc", "sensitivity", "specificity", "balanced_accuracy", "accuracy"]
    front = {"Missing": _subsets(table), "AUROC lost": cells(table, "loss")}
    return pd.DataFrame(front | {metric_label(name): cells(table, name) for name in order})


def _warnings(assessment: MissingAssessment) -> list[Block]:
    counts = assessment.class_counts
    notes: list[Block] = []
    if max(counts) > 0.65 * sum(counts):
        notes.append(
            Note(
                f"Always naming the commonest class would be right for {max(counts) / sum(counts):.0%} of rows, so "
                "accuracy can rise while the model gets worse. Read it beside sensitivity and specificity."
            )
        )
    if flagged := int(assessment.table["one_class"].iloc[:-1].sum()):
        notes.append(
            Note(
                f"With {flagged:,} of the subsets missing (marked *), the model gives every patient the same call. "
                "Whatever its accuracy then, it tells nobody apart."
            )
        )
    return notes


def _finding(assessment: MissingAssessment, singles: pd.DataFrame) -> Finding:
    full = assessment.table.iloc[0]
    lines = singles.to_dict("records")
    needed = [line for line in lines if line["loss_low"] > 0 and line["loss"] >= 0.005]
    spare = [line["missing"][0] for line in lines if line not in needed and line["loss_high"] <= TOLERANCE]
    unclear = [line for line in lines if line not in needed and line["loss_high"] > TOLERANCE]
    sentences = []
    if needed:
        first, *others = needed[:_NAMED]
        fall = (
            f"Without {first['missing'][0]}, AUROC on held-out rows falls from {full['auroc']:.2f} to {_auroc(first)}"
        )
        if first["auroc_low"] <= 0.5:
            fall += ", no better than chance"
        if first["one_class"]:
            fall += ", and everyone gets the same call"
        for line in others:
            fall += f"; without {line['missing'][0]} to {line['auroc']:.2f}"
        sentences.append(f"{fall}.")
        if rest := needed[_NAMED:]:
            sentences.append(f"Losing {_one_of([line['missing'][0] for line in rest])} also costs, but less.")
    if unclear and not needed:
        worst = unclear.pop(0)
        sentences.append(
            f"Without {worst['missing'][0]}, AUROC on held-out rows goes from {full['auroc']:.2f} to "
            f"{_auroc(worst)}; too few patients to be sure, but the loss could be {worst['loss_high']:.2f}."
        )
    if unclear:
        bound = max(line["loss_high"] for line in unclear)
        sentences.append(f"Losing only {_one_of([line['missing'][0] for line in unclear])} costs at most {bound:.2f}.")
    if spare:
        sentences.append(f"Losing only {_one_of(spare)} costs next to nothing (at most {TOLERANCE}).")
    return Finding("If an input is missing", " ".join(sentences), warning=any(line["one_class"] for line in lines))


def _one_of(names: list[str]) -> str:
    if len(names) > _NAMED + 1:
        return f"one of {len(names)} other inputs"
    return listed(names, joint="or")


def _cost_finding(assessment: MissingAssessment, cheapest: pd.DataFrame) -> Finding:
    best = cheapest[cheapest["keeps"]].iloc[0]
    full_cost = cheapest["cost"].max()
    if not best["missing"]:
        return Finding("Cost", f"Every cheaper set of inputs loses more than {TOLERANCE} in AUROC.")
    dropped = listed(best["missing"]) if len(best["missing"]) <= 6 else f"{len(best['missing'])} inputs"
    on_test_rows = assessment.test.table.loc[best.name]
    text = (
        f"Leaving out {dropped} cuts the cost from {full_cost:g} to {best['cost']:g}, and AUROC on test rows is then "
        f"{_auroc(on_test_rows)} against {assessment.test.table['auroc'].iloc[0]:.2f}."
    )
    if on_test_rows["loss_high"] > TOLERANCE:
        text += f" The test rows cannot rule out a loss of {on_test_rows['loss_high']:.2f}."
    return Finding("Cost", text)


def _costs(assessment: MissingAssessment, cheapest: pd.DataFrame) -> list[Block]:
    shown = pd.DataFrame(
        {
            "Inputs used": cheapest["uses"],
            "Cost": cheapest["cost"].map("{:g}".format),
            "AUROC": cells(cheapest, "auroc"),
            "AUROC lost": cells(cheapest, "loss", 3),
            "Lost on test rows": cells(assessment.test.table.loc[cheapest.index], "loss", 3),
            "Keeps performance": cheapest["keeps"],
        }
    )
    caption = (
        f"The best set of inputs at each cost, chosen on held-out rows. A set keeps performance if it loses at most "
        f"{TOLERANCE} in AUROC there. Choosing flatters a set, so trust the test rows."
    )
    return [
        Table(shown, caption),
        Picture.of(plot_costs(cheapest), "The best AUROC at each cost, with 95% intervals. Up and left is better."),
    ]


def _forecasts(assessment: MissingAssessment) -> list[Block]:
    table = assessment.table
    test = assessment.test
    label = metric_label(test.metric)
    errors = test.errors
    rule = published_method(test.shares)
    error_table = errors.rename(
        columns={"worst": "Worst error", "rmse": "RMSE", "r": "Pearson's r", "slope": "Slope", "intercept": "Intercept"}
    )
    error_table.insert(0, "Forecast", ["expected", *(f"linear rule, {method}" for method in test.shares)])
    by_subset = pd.DataFrame(
        {
            "Missing": _subsets(table),
            "Importance missing": test.shares[rule],
            "Linear rule": table["linear"],
            "Expected": cells(table, test.metric, 3),
            "Test rows": cells(test.table, test.metric, 3),
        }
    )
    shown = f"{len(table):,} subsets" if len(table) <= MAX_ROWS else f"the first {MAX_ROWS} of {len(table):,} subsets"
    return [
        Picture.of(
            plot_forecasts(test.table, test.metric),
            f"Each subset's forecast against the test rows; a good one lies on the line. The worst error is "
            f"{errors.loc['expected', 'worst']:.3f} for the measurement and {errors.loc[rule, 'worst']:.3f} for the "
            "published linear rule. Both include the noise of the test rows.",
        ),
        Details(
            "The linear rule with each importance method",
            [
                Text(
                    "The rule (Azmat 2023) has performance fall in step with the share of importance that is missing."
                ),
                Picture.of(
                    plot_rules(test.table, test.metric, test.shares, errors),
                    f"{label} on test rows against the share missing. If the rule holds, dots lie on the solid line.",
                ),
                Table(error_table, f"Errors in {label} over all subsets on test rows, and the best line through them."),
            ],
        ),
        Details(
            f"Forecast and outcome for {shown}",
            [Table(by_subset.head(MAX_ROWS), f"{label}. A * marks one call for every patient.")],
        ),
        Details(f"Every metric for {shown}", [Table(_metrics(table.head(MAX_ROWS)), "On held-out rows.")]),
    ]


def _summary(assessment: MissingAssessment, singles: pd.DataFrame) -> dict[str, Any]:
    errors = assessment.test.errors["worst"]
    kept = [*METRICS, "loss", "loss_low", "loss_high", "one_class"]
    summary = {
        "metric": assessment.test.metric,
        "subsets": len(assessment.table),
        "without": {line["missing"][0]: {name: line[name] for name in kept} for line in singles.to_dict("records")},
        "worst_error": {"expected": errors["expected"], "linear": errors[published_method(assessment.test.shares)]},
    }
    if assessment.cheapest is not None:
        best = assessment.cheapest[assessment.cheapest["keeps"]].iloc[0]
        summary["cheapest"] = {"inputs": best["uses"], "cost": best["cost"], "auroc": best["auroc"]}
    return summary


def _answer(inquiry: Inquiry) -> MissingAssessment:
    settings = inquiry.settings
    return assess_missing(
        inquiry.predictor,
        inquiry.validation,
        inquiry.test,
        inquiry.earlier["importance"].shares,
        metric=settings.metric,
        costs=settings.costs,
        patterns=settings.patterns,
        seed=settings.seed,
    )


QUESTION = Question(
    name="missing",
    title="Missing inputs",
    answer_type=MissingAssessment,
    answer=_answer,
    chapters=lambda assessment, _: [missing_chapter(assessment)],
    preview=lambda assessment: plot_expected(assessment.table, assessment.test.metric, assessment.test.table),
    needs=(WHOLE_INPUTS,),
    takes=("importance",),
    uses=("audit", "seed"),
    options=("costs",),
    dataset="missing_input_losses",
    node="remove_inputs",
)
