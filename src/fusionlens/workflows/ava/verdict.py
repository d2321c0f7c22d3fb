"""The answer to the study's question, in plain words."""

from dataclasses import dataclass
from typing import Literal

from scipy.special import ndtri

from fusionlens.influence.explanations import AGGREGATED, PLAIN
from fusionlens.report import wording
from fusionlens.report.wording import triple
from fusionlens.stats.estimates import Z
from fusionlens.workflows.ava.comparison import ALL_MODELS, ExplanationComparison

# The best of six aggregates has had six chances, so its interval is widened accordingly (Bonferroni).
_WIDENING = float(ndtri(1 - 0.025 / len(AGGREGATED))) / Z

Answer = Literal["better", "worse", "undecided"]
_COMPARED = {"better": "better", "worse": "worse", "undecided": "not clearly better or worse"}
_TOO_FEW = "Too few patients to tell."


@dataclass(frozen=True)
class Verdict:
    """The aggregate with the highest recall, against the better of plain SHAP and IG, over all six models."""

    aggregate: str
    recall: Answer
    faithfulness: Answer
    text: str  # with the methods' names and figures
    plain_text: str  # the same answer for a clinician


def percent(value: float, low: float, high: float) -> str:
    """A share with its interval, held within 0 and 1, which Student's interval can pass when there are few rows."""
    return wording.percent(value, max(low, 0), min(high, 1))


def verdict(comparison: ExplanationComparison, *, enough: bool) -> Verdict:
    """Whether aggregation beat the plain methods. Without `enough` test patients, the answers are "undecided"."""
    scores = comparison.scores.set_index(["model", "method"]).loc[ALL_MODELS]
    plain_scores = scores.loc[list(PLAIN)]
    aggregate = str(scores.loc[list(AGGREGATED), "recall"].idxmax())
    plain = str(plain_scores["recall"].idxmax())
    gains = comparison.gains.set_index(["aggregate", "plain"]).loc[aggregate]

    def answer(measure: str) -> Answer:
        better_plain = plain_scores[measure].idxmax()
        gain, low, high = triple(gains.loc[better_plain], measure)
        if not enough or abs(gain) <= _WIDENING * (high - low) / 2:
            return "undecided"
        return "better" if gain > 0 else "worse"

    recall = answer("recall")
    faithfulness = answer("faithfulness")
    chance = len(comparison.gold) / len(comparison.input_ranks)
    sentences = [
        _opening(recall, faithfulness) if enough else _TOO_FEW,
        f"The best aggregate, {aggregate}, found {percent(*triple(scores.loc[aggregate], 'recall'))} of a "
        f"decision tree's {len(comparison.gold)} features; plain {plain} found "
        f"{percent(*triple(scores.loc[plain], 'recall'))} and chance {chance:.0%}.",
    ]
    if faithfulness == "better":
        sentences.append("It was more faithful to the patient's own prediction.")
    elif faithfulness == "worse":
        ratio = scores.loc[aggregate, "faithfulness"] / max(plain_scores["faithfulness"].max(), 1e-12)
        sentences.append(f"It was {1 - ratio:.0%} less faithful to the patient's own prediction.")
    elif enough:
        sentences.append("In faithfulness they could not be told apart.")
    plain_text = _TOO_FEW
    if enough:
        plain_text = (
            f"Compared with the patient's own values, past patients are {_COMPARED[recall]} at pointing to the usual "
            f"signs of sepsis, and {_COMPARED[faithfulness]} at accounting for that patient's risk."
        )
    return Verdict(aggregate, recall, faithfulness, " ".join(sentences), plain_text)


def _opening(recall: Answer, faithfulness: Answer) -> str:
    if recall == "undecided":
        return "Aggregation did not clearly beat plain SHAP and IG."
    if recall == "worse":
        return "Aggregation did worse than plain SHAP or IG."
    if faithfulness == "worse":
        return "Aggregation beat plain SHAP and IG on recall only."
    return "Aggregation beat plain SHAP and IG."
