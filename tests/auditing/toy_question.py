"""A whole question in one file: how often does each site's prediction come out positive?"""

from dataclasses import dataclass

from fusionlens.auditing.question import Inquiry, Need, Question
from fusionlens.report import Chapter, Finding, Text


@dataclass(frozen=True)
class FlagRates:
    by_site: dict[str, float]


def _answer(inquiry: Inquiry) -> FlagRates:
    risks = inquiry.folds.logits()[:, 0]
    sites = inquiry.folds.groups.assign(flagged=risks >= 0).groupby("site")
    assert list(inquiry.earlier) == ["performance"]
    return FlagRates(sites["flagged"].mean().to_dict())


def _chapters(rates: FlagRates, context) -> list[Chapter]:
    text = f"Most often “{context.classes[1]}” at {max(rates.by_site, key=rates.by_site.get)}."
    return [Chapter("Flag rates", [Text(text)], [Finding("Flags", text)], {"flag_rates": rates.by_site})]


QUESTION = Question(
    name="flags",
    title="Flag rates",
    answer_type=FlagRates,
    answer=_answer,
    chapters=_chapters,
    needs=(Need("each test patient's site", lambda inquiry: inquiry.folds.groups is not None),),
    takes=("performance",),
)
