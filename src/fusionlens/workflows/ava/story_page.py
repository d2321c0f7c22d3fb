"""The page that tells patients' stories. It holds ids and values, so it stays apart from the report."""

import numpy as np
import pandas as pd

from fusionlens.influence.quality import places_of
from fusionlens.report import Block, Chapter, Details, Finding, Note, Picture, Report, Table, Text
from fusionlens.report.wording import listed
from fusionlens.workflows.ava import figures
from fusionlens.workflows.ava.story import Story

SHOWN_INPUTS = 10


def stories_page(stories: list[Story]) -> Report:
    subtitle = "One stay." if len(stories) == 1 else "A typical test patient for each kind of right and wrong call."
    chapters = [_chapter(story) for story in stories]
    return Report("Sepsis explained by past patients", chapters, subtitle, stories[0].simulated, patient_level=True)


def _chapter(story: Story) -> Chapter:
    verdict = f"{'Rightly' if story.call == story.outcome else 'Wrongly'} called {story.call}"
    text = f"The model gives a risk of {story.risk:.1%}, and calls sepsis from {story.threshold:.1%}. "
    if len(story.anchors):
        anchor = story.anchors.iloc[0]
        text += (
            f"It rests most on stay {anchor.name} ({anchor['outcome']}), which is more like this one than "
            f"{_floored(anchor['nearness'])} of past stays. "
            + (f"Leading features in common: {listed(story.shared, 'none')}.")
        )
    else:
        text += "No past patient supports this call."
    blocks: list[Block] = [Text(f"{text} The outcome was {story.outcome}.")]
    if story.in_training:
        blocks.append(Note("The model learned from this patient, so the prediction is no test of it."))
    if story.over_time["uncharted"].iloc[-1]:
        blocks.append(Note("This patient is unlike the training patients, so even the nearest of them say little."))
    blocks += _side_by_side(story)
    blocks.append(
        Picture.of(
            figures.attributions(story.attributions),
            "What raises (right) and lowers (left) the risk: for this patient (SHAP), and for the past patients, "
            "weighted by their influence (WSHAP).",
        )
    )
    if len(story.counterfactual):
        caption = (
            "How this patient's risk would change, to first order, had a measurement of the anchor been one standard "
            "deviation higher when the model was trained."
        )
        blocks.append(Picture.of(figures.counterfactual(story.counterfactual, "Change in risk (points)", 4.8), caption))
    over_time = story.over_time.assign(risk=story.over_time["risk"].map("{:.1%}".format)).reset_index()
    over_time.columns = ["Past patients", "Risk", "Call", "Anchor", "Its outcome", "Consensus features", "Uncharted"]
    places = places_of(story.attributions.to_numpy().T, np.random.default_rng(0))
    first = pd.DataFrame(story.attributions.index.to_numpy()[places.argsort(1)[:, :5]]).rename(columns=lambda n: n + 1)
    first.insert(0, "Method", story.attributions.columns)
    blocks += [
        Table(over_time, "The same patient, had the model seen fewer past patients."),
        Details("The first features of every method", [Table(first if len(story.anchors) else first[:2])]),
    ]
    return Chapter(f"{verdict}: stay {story.id}", blocks, [Finding(verdict, f"Stay {story.id}. {text}")])


def _floored(share: float) -> str:
    """Only the very nearest may show as 100%."""
    return f"{np.floor(1000 * share) / 10:g}%"


def _side_by_side(story: Story) -> list[Block]:
    past = pd.concat([story.anchors, story.opponent])
    roles = ["Anchor" if rank == 1 else f"Rank {rank}" for rank in range(1, len(story.anchors) + 1)]
    columns = ["", "This patient", *roles, *["Most against"] * len(story.opponent)]
    top = [
        ["Stay", story.id, *past.index],
        ["Outcome", story.outcome, *past["outcome"]],
        ["Share of influence", "", *past["influence"].map("{:.0%}".format)],
        ["More alike than", "", *past["nearness"].map(_floored)],
    ]
    weight = story.attributions[["SHAP", "WSHAP"]].abs().sum(axis=1).sort_values(ascending=False, kind="stable")
    lines = [
        [name + f" ({unit})" * bool(unit) + "\N{NO-BREAK SPACE}\N{BLACK CIRCLE}" * (name in story.shared), *values]
        for name, *values, unit in story.values.loc[list(dict.fromkeys([*story.shared, *weight.index]))].itertuples()
    ]
    caption = (
        "The past patients who most support the call, and the one who argues most against it. A range is the lowest "
        "and highest value in the window, and a dash is not measured. A dot marks a feature that leads, in the same "
        "direction, for this patient and for the past ones. Supporters nearly always had the outcome that was called."
    )
    blocks: list[Block] = [Table(pd.DataFrame(top + lines[:SHOWN_INPUTS], columns=columns), caption)]
    if rest := lines[SHOWN_INPUTS:]:
        blocks.append(Details("The other features", [Table(pd.DataFrame(rest, columns=columns))]))
    return blocks
