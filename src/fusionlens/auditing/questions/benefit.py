"""Does acting on the model do more good than flagging everyone or nobody, and which inputs is that owed to?"""

from collections.abc import Iterator
from math import ceil, isfinite, log10
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.auditing.question import Inquiry, Need, Question
from fusionlens.head import Folds, InputPredictor
from fusionlens.missing.validation_rows import pooled_predictions
from fusionlens.performance.decision_curve import Benefit, Masked, measure_benefit
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Picture, Table, Text
from fusionlens.report.wording import estimate, listed, triple
from fusionlens.stats.sample_size import more_patients

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE = "Net benefit"
TWO_CLASSES = Need("an outcome with two classes", lambda inquiry: inquiry.predictor.classes == 2)
_PER = 1000  # patients, for whom a page gives net benefit
_TABLE_LINES = 6
_DRAWN_INPUTS = 4


def benefit_chapter(benefit: Benefit) -> Chapter:
    """The decision curve and its table, and what is lost without each input."""
    text = (
        "Net benefit is the cases found less the false alarms, each at the cost that the threshold implies: someone "
        "who would act from a risk of 10% accepts nine false alarms for one case. It is given for each "
        f"{_PER:,} patients."
    )
    if benefit.stated:
        text += f" The rows are weighted to the stated prevalence of {_percent(benefit.prevalence)}."
    caption = (
        "Decision curve of the model's own output, with its 95% band. The highest line is the best policy at that "
        "threshold."
    )
    blocks: list[Block] = [Text(text), Picture.of(decision_figure(benefit), caption), _curve_details(benefit)]
    findings = [_finding(benefit)]
    if len(benefit.without):
        blocks.append(_without_details(benefit))
        findings.append(_without_finding(benefit))
    return Chapter(TITLE, blocks, findings, _summary(benefit))


def decision_figure(benefit: Benefit) -> "Figure":
    """Net benefit against the threshold, beside flagging all and none, and without the inputs that matter most."""
    from matplotlib.ticker import PercentFormatter

    from fusionlens.plotting import BLUE, COLOURS, GREY, figure

    thresholds = benefit.curve["threshold"]
    curve = _PER * benefit.curve
    drawn = benefit.curves_without.columns[:_DRAWN_INPUTS]
    with figure(size=(4.8, 4.1 + 0.2 * len(drawn))) as (fig, ax):
        ax.plot(thresholds, curve["net_benefit"], color=BLUE, linewidth=2, label="The model")
        ax.fill_between(thresholds, curve["net_benefit_low"], curve["net_benefit_high"], color=BLUE, alpha=0.2, lw=0)
        for name, colour in zip(drawn, COLOURS[1:], strict=False):
            ax.plot(thresholds, _PER * benefit.curves_without[name], color=colour, lw=1, label=f"Without {name}")
        ax.plot(thresholds, curve["flag_all"], "--", color=GREY, label="Flag all")
        ax.axhline(0, linestyle=":", color=GREY, label="Flag none")
        top = _PER * benefit.prevalence
        bottom = np.clip(curve["net_benefit_low"].min(), -top, -0.1 * top)
        ax.set(xlabel="Threshold", ylabel=f"Net cases found in {_PER:,}", ylim=(bottom, 1.05 * top), xmargin=0)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="upper left", bbox_to_anchor=(0, -0.18))
    return fig


def net_cases(value: float, low: float, high: float) -> str:
    """A net benefit with its interval, as cases in a thousand patients.

    >>> net_cases(0.0812, 0.06, 0.1), net_cases(0.0012, -0.0004, 0.003)
    ('81 (60 to 100)', '1.2 (-0.4 to 3.0)')
    """
    width = _PER * (high - low)
    digits = int(np.clip(ceil(1 - log10(width)), 0, 2)) if width > 0 else 0
    return estimate(_PER * value, _PER * low, _PER * high, digits)


def _percent(threshold: float) -> str:
    return f"{100 * threshold:.3g}%"


def _span(thresholds: pd.Series) -> str:
    """Thresholds of a curve in words, as the runs that they form."""
    runs = thresholds.groupby(thresholds.index - np.arange(len(thresholds)))
    ends = [dict.fromkeys((_percent(run.iloc[0]), _percent(run.iloc[-1]))) for _, run in runs]
    return listed(" to ".join(pair) for pair in ends)


def _curve_details(benefit: Benefit) -> Details:
    from matplotlib.ticker import MaxNLocator

    curve = benefit.curve
    ends = curve["threshold"].iloc[[0, -1]].tolist()
    round_values = np.round(MaxNLocator(_TABLE_LINES, steps=[1, 2, 5, 10]).tick_values(*ends), 12)
    lines = curve[curve["threshold"].isin([*ends, *round_values])]
    shown = [
        (_percent(line["threshold"]), net_cases(*triple(line, "net_benefit")), net_cases(*triple(line, "gain")))
        for _, line in lines.iterrows()
    ]
    shown += [
        ("Mean over the range", "", net_cases(*benefit.mean_gain)),
        (f"As it is used, at {_percent(benefit.threshold)}", net_cases(*benefit.net_benefit), net_cases(*benefit.gain)),
    ]
    caption = f"Net cases found in {_PER:,} patients. The gain is over flagging all or none, whichever is better."
    if isfinite(benefit.patients_for_precision):
        caption += (
            f" To know net benefit to within a tenth of the cases takes {benefit.patients_for_precision:,.0f} patients "
            "(Riley and others 2021)."
        )
    table = Table(pd.DataFrame(shown, columns=["Threshold", "Net benefit", "Gain"]), caption)
    return Details("Net benefit by threshold", [table])


def _without_details(benefit: Benefit) -> Details:
    lines = [
        (name, net_cases(*triple(line, "loss")), f"{line['tests']:,.0f}" if line["tests"] > 0 else "no sure gain")
        for name, line in benefit.without.iterrows()
    ]
    text = (
        "Each input is masked, and the model is not trained again. A model that was trained without it could make up "
        "some of the loss from the others, so this tends to overstate what a test is worth."
    )
    caption = (
        f"Means over the range of thresholds. A test is worth ordering if you would do that many to find one more "
        f"case. An input that {privacy.FEW} patients have is left out."
    )
    columns = ["Without", f"Net cases lost in {_PER:,}", "Tests for one more case"]
    return Details("Is each test worth ordering?", [Text(text), Table(pd.DataFrame(lines, columns=columns), caption)])


def _finding(benefit: Benefit) -> Finding:
    curve = benefit.curve
    over_range = f"Over thresholds of {_span(curve['threshold'])}"
    gain = f"{net_cases(*benefit.mean_gain)} cases in {_PER:,} patients"
    harmful = curve.loc[curve["gain_high"] < -benefit.negligible, "threshold"]
    harm = f" At {_span(harmful)} it does worse." if len(harmful) else ""
    if benefit.helps is False:
        how = "worse" if benefit.mean_gain[2] < -benefit.negligible else "no better"
        text = f"{over_range}, the model is {how} than flagging all or none: its net gain is {gain}.{harm}"
        return Finding(TITLE, text, warning="no_added_value")
    if benefit.gain[2] < -benefit.negligible:
        text = (
            f"At its threshold of {_percent(benefit.threshold)}, the model does worse than flagging all or none: its "
            f"net gain is {net_cases(*benefit.gain)} cases in {_PER:,} patients."
        )
        return Finding(TITLE, text, warning="no_added_value")
    if benefit.helps:
        text = f"{over_range}, the model beats flagging all or none by a net {gain}, on average.{harm}"
        return Finding(TITLE, text)
    more = more_patients(benefit.patients_to_tell, benefit.patients)
    text = f"Too few patients to tell whether the model beats flagging all or none: its net gain is {gain}; {more}."
    return Finding(TITLE, text + harm, unsettled=True)


def _without_finding(benefit: Benefit) -> Finding:
    sure = benefit.without[benefit.without["loss_low"] > 0]
    if sure.empty:
        return Finding("Worth of each test", "No single input surely adds to the net benefit.", minor=True)
    loss = net_cases(*triple(sure.iloc[0], "loss"))
    text = f"Masking {sure.index[0]} loses most: a net {loss} cases in {_PER:,} patients."
    text += f" There is a sure loss for {len(sure)} of the {len(benefit.without)} inputs."
    return Finding("Worth of each test", text, minor=True)


def _summary(benefit: Benefit) -> dict[str, Any]:
    def named(name: str, values: tuple[float, float, float]) -> dict[str, float]:
        return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))

    details = {
        "threshold": benefit.threshold,
        **named("gain", benefit.gain),
        **named("mean_gain", benefit.mean_gain),
        "helps": benefit.helps,
        "curve": benefit.curve.to_dict("records"),
        "without": benefit.without.to_dict("index"),
    }
    return {"model": named("net_benefit", benefit.net_benefit), "net_benefit": details}


def _masked(folds: Folds) -> Iterator[Masked]:
    """The pooled outputs without each input in turn, but for one that only a small group has."""
    if not isinstance(folds.predictor, InputPredictor):
        return
    layout = folds.predictor.layout
    for name, present in zip(layout.names, ~folds.rows.missing.T, strict=True):
        if privacy.group_size(present, folds.rows.patients) >= privacy.SMALLEST_GROUP:
            pattern = layout.mask([name])[None]
            logits = np.concatenate([model.logits_without(rows.z, pattern)[0] for model, rows in folds.by_model])
            yield Masked(name, logits, float(present.mean()))


def _answer(inquiry: Inquiry) -> Benefit:
    folds = inquiry.folds
    logits = folds.logits()
    return measure_benefit(
        logits,
        folds.rows.labels,
        folds.rows.patients,
        predictions=pooled_predictions(folds, logits),
        threshold=inquiry.earlier["performance"].threshold,
        prevalence=inquiry.settings.prevalence,
        span=inquiry.settings.benefit_range,
        masked=_masked(folds),
    )


QUESTION = Question(
    name="benefit",
    title=TITLE,
    answer_type=Benefit,
    answer=_answer,
    chapters=lambda benefit, _: [benefit_chapter(benefit)],
    preview=decision_figure,
    needs=(TWO_CLASSES,),
    takes=("performance",),
    uses=("audit.prevalence", "audit.benefit_range"),
    options=("benefit_range",),
    dataset="net_benefit",
    node="weigh_net_benefit",
)
