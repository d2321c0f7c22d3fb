"""Does fusion earn its keep?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fusionlens.auditing.formats import DIFFERENCE_DIGITS
from fusionlens.auditing.question import BASELINES, Inquiry, Question
from fusionlens.plotting import BLUE, GREY, figure
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Table, Text
from fusionlens.report.wording import cells, estimate, listed, triple
from fusionlens.stats.estimates import difference

TITLE = "Does fusion earn its keep?"
WORTH_HAVING = 0.02  # the least gain in AUROC that would matter
LEVEL = 0.005  # a gain up to this is none, even before its interval is read
BETTER, AS_GOOD, WORSE, UNKNOWN = "better", "as good", "worse", "too few patients to tell"


@dataclass(frozen=True)
class BaselineGains:
    """An audit's answer on simpler models, as `.results.baselines`. It holds aggregates only.

    Attributes:
        table: a row a simpler model: its `auroc` and the model's paired `gain` over it, each with `_low` and `_high`;
            whether it has `fewer_inputs`; and the `verdict` on it.
        method: how the simpler models were fitted.
    """

    table: pd.DataFrame
    method: str


def verdict(gain_low: float, gain_high: float) -> str:
    """Whether a simpler model is surely worse, surely better, or surely within `WORTH_HAVING` of the model.

    >>> verdict(0.01, 0.05), verdict(-0.01, 0.01), verdict(-0.01, 0.05)
    ('worse', 'as good', 'too few patients to tell')
    """
    if gain_low > 0:
        return WORSE
    if gain_high < 0:
        return BETTER
    return AS_GOOD if gain_high <= WORTH_HAVING else UNKNOWN


def baselines_chapter(gains: BaselineGains) -> Chapter:
    """The model's gain over each simpler one, with a finding on fewer inputs and one on plainer methods."""
    table = gains.table
    shown = pd.DataFrame(
        {
            "Simpler model": table.index,
            "Its AUROC": cells(table, "auroc"),
            "The model's gain": cells(table, "gain", DIFFERENCE_DIGITS),
            "The simpler model is": table["verdict"].to_numpy(),
        }
    )
    caption = (
        f"Gains are paired, on the same patients. A simpler model is worse or better if the interval leaves out 0. "
        f"Otherwise it is as good if the gain is surely at most {WORTH_HAVING}."
    )
    blocks: list[Block] = [
        Text(gains.method),
        Picture.of(
            gains_figure(gains), "The model's gain in AUROC with its 95% interval. Right of the line is better."
        ),
        Table(shown, caption),
    ]
    findings = []
    for fewer_inputs, topic in ((True, "Does fusion help"), (False, "Plainer methods")):
        rivals = table[table["fewer_inputs"] == fewer_inputs]
        if len(rivals):
            findings.append(_finding(topic, rivals))
    return Chapter(TITLE, blocks, findings, {"baselines": table.drop(columns="fewer_inputs").to_dict("index")})


def gains_figure(gains: BaselineGains) -> Figure:
    """The gain over each simpler model, with its interval."""
    table = gains.table
    places = np.arange(len(table))
    with figure(size=(6.4, 1.1 + 0.3 * len(table))) as (fig, ax):
        ax.axvline(0, color=GREY, linestyle=":")
        ax.hlines(places, table["gain_low"], table["gain_high"], color=BLUE)
        ax.plot(table["gain"], places, "o", color=BLUE)
        ax.set(yticks=places, yticklabels=table.index, ylim=(len(table) - 0.5, -0.5), xlabel="Gain in AUROC")
    return fig


def _finding(topic: str, rivals: pd.DataFrame) -> Finding:
    """About the closest rival that the model does not surely beat, or else the closest of all."""
    rivals = rivals.sort_values("gain", kind="stable")
    beaten = rivals[rivals["verdict"] == WORSE]
    if len(beaten) == len(rivals):
        gains = [f"{_named(name)} by {_gain(line)}" for name, line in beaten.iterrows()]
        return Finding(topic, f"In AUROC, the model beats {listed(gains)}.")

    as_good = rivals[rivals["verdict"].isin([BETTER, AS_GOOD])]
    closest = (as_good if len(as_good) else rivals[rivals["verdict"] == UNKNOWN]).iloc[0]
    gain = f"the model's gain in AUROC over it is {_gain(closest)}"
    rival = _named(closest.name)
    looks_level = bool(closest["gain"] <= LEVEL)
    if len(as_good):
        how = closest["verdict"]
        if how == AS_GOOD and closest["gain_low"] < -WORTH_HAVING:
            how = "as good or better"
        text = f"A simpler model, {rival}, is {how}: {gain}."
    elif looks_level:
        text = f"A simpler model, {rival}, does as well here, though on too few patients to be sure: {gain}."
    else:
        text = f"There are too few patients to tell whether the model beats {rival}: {gain}."
    if len(beaten):
        text += f" The model beats {listed([_named(name) for name in beaten.index])}."
    return Finding(topic, text, warning="no_added_value" if bool(len(as_good)) or looks_level else None)


def _named(name: object) -> str:
    return f"the {name}" if str(name).endswith(" alone") else str(name)


def _gain(line: Any) -> str:
    return estimate(*triple(line, "gain"), DIFFERENCE_DIGITS)


def _answer(inquiry: Inquiry) -> BaselineGains:
    folds = inquiry.folds
    auroc = folds.auroc(folds.logits())
    lines = {}
    for name, baseline in inquiry.baselines.models.items():
        rival = folds.auroc(baseline.logits)
        gain = difference(auroc, rival)
        judgement = {"fewer_inputs": baseline.fewer_inputs, "verdict": verdict(gain.low, gain.high)}
        lines[name] = rival.columns("auroc") | gain.columns("gain") | judgement
    return BaselineGains(pd.DataFrame.from_dict(lines, "index"), inquiry.baselines.method)


QUESTION = Question(
    name="baselines",
    title=TITLE,
    answer_type=BaselineGains,
    answer=_answer,
    chapters=lambda gains, _: [baselines_chapter(gains)],
    preview=gains_figure,
    needs=(BASELINES,),
    uses=("seed",),
    dataset="baseline_gains",
    node="compare_baselines",
)
