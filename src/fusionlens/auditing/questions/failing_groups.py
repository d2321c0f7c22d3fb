"""Does the model fail a group of patients that nobody named?"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fusionlens.auditing.group_wording import MEASURE_NAMES, gap_sentence, some_of, value_cells
from fusionlens.auditing.outcomes import pooled_outcomes, pooled_traits
from fusionlens.auditing.question import Inquiry, Question
from fusionlens.fairness import FOUND, RULED_OUT, FailingGroups, search_failing_groups
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Table, Text
from fusionlens.report.wording import triple
from fusionlens.stats.sample_size import more_patients

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TOPIC = "Unnamed groups"


def failing_group_chapter(answer: FailingGroups) -> Chapter:
    """The chapter on the search for failing groups."""
    blocks: list[Block] = []
    if answer.searched:
        text = (
            f"Half of the patients were searched, by {some_of(list(answer.searched), 8)}, for groups with more errors "
            "than the model's output and the named subgroups lead one to expect. "
            "A group counts only if it fails in the other half too."
        )
        if answer.unsearched:
            text += f" The search could not look into {some_of(list(answer.unsearched))}."
        blocks.append(Text(text))
    confirmed = answer.confirmed
    if len(confirmed):
        caption = (
            "In the other half of the patients. A later group leaves out the patients of an earlier one. Review some "
            "of a group's errors, and name what they share as a subgroup to follow it."
        )
        blocks.append(Table(_shown(confirmed), caption))
    if len(answer.table) > len(confirmed):
        unconfirmed = answer.table[~answer.table["confirmed"]]
        caption = "These stood out in the searched half. The other half, shown here, did not confirm that they fail."
        blocks.append(Details("Not confirmed", [Table(_shown(unconfirmed), caption)]))
    summary = {"verdict": answer.verdict, "groups": confirmed.to_dict("records"), "searched": len(answer.searched)}
    return Chapter("Groups that nobody named", blocks, [_finding(answer)], {"failing_groups": summary})


def failing_group_figure(answer: FailingGroups) -> "Figure":
    """Each proposed group's measure in the confirming patients, beside that of the others."""
    from fusionlens.plotting import draw_gaps, figure

    table = answer.table
    places = np.arange(len(table))
    with figure(size=(6.4, 1.3 + 0.4 * len(table))) as (fig, ax):
        if table.empty:
            ax.set_title("The search proposed no group")
            ax.axis("off")
            return fig
        draw_gaps(ax, triple(table, "value"), table["others"], table["confirmed"])
        labels = table["measure"].map(MEASURE_NAMES) + " where " + table["where"]
        ax.set(yticks=places, yticklabels=labels, ylim=(len(table) - 0.4, -0.6))
        ax.set_xlabel("In the group (orange if confirmed), and elsewhere (grey)")
    return fig


def _shown(groups: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Where": groups["where"],
            "Patients": groups["patients"],
            "Measure": groups["measure"].map(MEASURE_NAMES),
            "In the group": value_cells(groups, "value", "accuracy"),
            "Elsewhere": value_cells(groups, "others", "accuracy"),
        }
    )


def _finding(answer: FailingGroups) -> Finding:
    if answer.verdict == FOUND:
        confirmed = answer.confirmed
        text = f"{gap_sentence(confirmed.iloc[0])} Patients who had no part in the search confirm it."
        if len(confirmed) > 1:
            text += f" It found {len(confirmed) - 1} more."
        return Finding(TOPIC, text, warning="subgroup", about=confirmed["column"].iloc[0])
    if not answer.searched:
        return Finding(TOPIC, "There were no inputs or further columns to search for a failing group.", minor=True)
    if answer.verdict == RULED_OUT:
        text = "A search found no failing group. It would likely have found a fifth of the patients with half the "
        text += "others' sensitivity."
        return Finding(TOPIC, text, minor=True)
    needed = more_patients(answer.patients_needed, answer.patients)
    text = f"A search confirmed no failing group, but could have missed even a large one: {needed}."
    return Finding(TOPIC, text, minor=True, unsettled=True)


def _answer(inquiry: Inquiry) -> FailingGroups:
    folds = inquiry.folds
    return search_failing_groups(pooled_outcomes(folds), pooled_traits(folds), seed=inquiry.settings.seed)


QUESTION = Question(
    name="failing_groups",
    title="Groups that nobody named",
    answer_type=FailingGroups,
    answer=_answer,
    chapters=lambda answer, context: [failing_group_chapter(answer)],
    preview=failing_group_figure,
    uses=("subgroups", "seed"),
    node="search_failing_groups",
)
