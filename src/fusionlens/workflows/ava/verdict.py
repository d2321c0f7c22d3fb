"""The answer to the study's question, in plain words."""

from dataclasses import dataclass
from typing import Literal

from scipy.special import ndtri

from fusionlens.influence.explanations import AGGREGATED, PLAIN
from fusionlens.report import wording
from fusionlens.report.wording import triple
from fusionlens.stats.estimates import Z
from fusionlens.workflows.ava.comparison import ALL_MODELS, Comparison

# The best of six aggregates has had six chances, so its interval is widened accordingly (Bonferroni).
_WIDENING = float(ndtri(1 - 0.025 / len(AGGREGATED))) / Z

Answer = Literal["better", "worse", "undecided"]


@dataclass(frozen=True)
class Verdict:
    """The aggregate with the highest recall, against the better of plain SHAP and IG, over all six models."""

    aggregate: str
    recall: Answer
    faithfulness: Answer
    text: str


def percent(value: float, low: float, high: float) -> str:
    """Student's interval for a mean of shares can pass 0 or 1 when there are few rows."""
    return wording.percent(value, max(low, 0), min(high, 1))


def verdict(comparison: Comparison, *, enough: bool) -> Verdict:
    scores = comparison.scores.set_index(["model", "method"]).loc[ALL_MODELS]
    aggregate, plain = (str(scores.loc[list(some), "recall"].idxmax()) for some in (AGGREGATED, PLAIN))
    gains = comparison.gains.set_index(["aggregate", "plain"]).loc[aggregate]

    def answer(measure: str) -> Answer:
        value, low, high = triple(gains.loc[scores.loc[list(PLAIN), measure].idxmax()], measure)
        if not enough or abs(value) <= _WIDENING * (high - low) / 2:
            return "undecided"
        return "better" if value > 0 else "worse"

    recall, faithfulness = answer("recall"), answer("faithfulness")
    opening = {
        "better": "Aggregation beat plain SHAP and IG" + (" on recall only." if faithfulness == "worse" else "."),
        "worse": "Aggregation did worse than plain SHAP or IG.",
        "undecided": "Aggregation did not clearly beat plain SHAP and IG." if enough else "Too few patients to tell.",
    }[recall]
    ratio = scores.loc[aggregate, "faithfulness"] / max(scores.loc[list(PLAIN), "faithfulness"].max(), 1e-12)
    closing = {
        "better": " It was more faithful to the patient's own prediction.",
        "worse": f" It was {1 - ratio:.0%} less faithful to the patient's own prediction.",
        "undecided": " In faithfulness they could not be told apart." if enough else "",
    }[faithfulness]
    chance = len(comparison.gold) / len(comparison.input_ranks)
    text = (
        f"{opening} The best aggregate, {aggregate}, found {percent(*triple(scores.loc[aggregate], 'recall'))} of a "
        f"decision tree's {len(comparison.gold)} features; plain {plain} found "
        f"{percent(*triple(scores.loc[plain], 'recall'))} and chance {chance:.0%}.{closing}"
    )
    return Verdict(aggregate, recall, faithfulness, text)
