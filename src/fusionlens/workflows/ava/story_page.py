"""What a patient's story consists of, and its page. It holds ids and values, so it stays apart from the report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.influence.explanations import PLAIN
from fusionlens.influence.quality import places_of
from fusionlens.report import Block, Chapter, Details, Finding, Note, Picture, Report, Table, Text
from fusionlens.report.wording import listed
from fusionlens.workflows.ava import figures

SHOWN_INPUTS = 10
FIRST_FEATURES = 5


@dataclass(frozen=True)
class Story:
    """One patient's prediction and the past patients behind it. It is patient data, and shows as a page in a notebook.

    Attributes:
        id: the stay.
        risk: the model's probability of sepsis.
        threshold: the risk from which it predicts sepsis.
        call: the predicted class.
        outcome: the true class.
        in_training: whether the model learned from this stay.
        anchors: the past patients who most support the prediction, by id, the anchor first: their `outcome`, share
            of `influence`, and `nearness`.
        opponent: the same for the past patient who argues most against the prediction, if any does.
        values: inputs by id, in clinical units, for this patient, the anchors and the opponent; and each `unit`.
        attributions: inputs by method.
        shared: the inputs among the first m of both the patient and the anchors, that push the same way, and
            were measured in every one of them.
        over_time: by size of the training set: `risk`, `call`, `anchor`, its `outcome`, `consensus` and `uncharted`.
        counterfactual: by input, the `change` in risk for one standard deviation more in the anchor.
        simulated: whether the stays are.
    """

    id: str
    risk: float
    threshold: float
    call: str
    outcome: str
    in_training: bool
    anchors: pd.DataFrame
    opponent: pd.DataFrame
    values: pd.DataFrame
    attributions: pd.DataFrame
    shared: tuple[str, ...]
    over_time: pd.DataFrame
    counterfactual: pd.DataFrame
    simulated: bool

    @property
    def report(self) -> Report:
        """The patient's page, which `save` writes to a file."""
        return stories_page([self])

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def stories_page(stories: list[Story]) -> Report:
    """A patient-level page with a chapter for each of one or more stories."""
    subtitle = "One stay."
    if len(stories) > 1:
        subtitle = "A typical test patient for each kind of right and wrong prediction."
    chapters = [_chapter(story) for story in stories]
    return Report("Sepsis explained by past patients", chapters, subtitle, stories[0].simulated, patient_level=True)


def _chapter(story: Story) -> Chapter:
    flag = "flagged" if story.risk >= story.threshold else "not flagged"
    verdict = f"{'Rightly' if story.call == story.outcome else 'Wrongly'} {flag}"
    text = f"The model gives a risk of {story.risk:.1%}, and flags sepsis from {story.threshold:.1%}. "
    if len(story.anchors):
        anchor = story.anchors.iloc[0]
        text += (
            f"It rests most on stay {anchor.name} ({anchor['outcome']}), which is more like this one than "
            f"{_floored(anchor['nearness'])} of past stays. "
            f"Leading features in common: {listed(story.shared, 'none')}."
        )
    else:
        text += "No past patient supports this prediction."
    blocks: list[Block] = [Text(f"{text} The outcome was {story.outcome}.")]
    if story.in_training:
        blocks.append(Note("The model learned from this patient, so the prediction is no test of it."))
    if story.over_time["uncharted"].iloc[-1]:
        blocks.append(Note("This patient is unlike the training patients, so even the nearest of them say little."))
    blocks += _side_by_side(story)
    unmeasured = story.values.index[story.values.iloc[:, 0].isna()]
    attributions = story.attributions.rename({name: f"{name} (not measured)" for name in unmeasured})
    blocks.append(
        Picture.of(
            figures.attributions(attributions),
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
    blocks.append(Table(_over_time_table(story), "The same patient, had the model seen fewer past patients."))
    blocks.append(Details("The first features of every method", [Table(_first_features_table(story))]))
    return Chapter(f"{verdict}: stay {story.id}", blocks, [Finding(verdict, f"Stay {story.id}. {text}")])


def _over_time_table(story: Story) -> pd.DataFrame:
    table = story.over_time.assign(risk=story.over_time["risk"].map("{:.1%}".format)).reset_index()
    table.columns = ["Past patients", "Risk", "Prediction", "Anchor", "Its outcome", "Leading features", "Uncharted"]
    return table


def _first_features_table(story: Story) -> pd.DataFrame:
    """A row a method. With no anchor the aggregates are empty, so only the plain methods are shown."""
    places = places_of(story.attributions.to_numpy().T, np.random.default_rng(0))
    first_positions = places.argsort(1)[:, :FIRST_FEATURES]
    names = story.attributions.index.to_numpy()
    table = pd.DataFrame(names[first_positions]).rename(columns=lambda place: place + 1)
    table.insert(0, "Method", story.attributions.columns)
    return table if len(story.anchors) else table[: len(PLAIN)]


def _floored(share: float) -> str:
    """A percentage rounded down, so that only the very nearest patient shows as 100%.

    >>> _floored(0.9996)
    '99.9%'
    """
    return f"{np.floor(1000 * share) / 10:g}%"


def _side_by_side(story: Story) -> list[Block]:
    """The patient's values beside those of the past patients, the inputs that matter most first."""
    past = pd.concat([story.anchors, story.opponent])
    columns = ["", "This patient"]
    columns += ["Anchor" if rank == 1 else f"Rank {rank}" for rank in range(1, len(story.anchors) + 1)]
    if len(story.opponent):
        columns.append("Most against")
    heading_lines = [
        ["Stay", story.id, *past.index],
        ["Outcome", story.outcome, *past["outcome"]],
        ["Share of influence", "", *past["influence"].map("{:.0%}".format)],
        ["More alike than", "", *past["nearness"].map(_floored)],
    ]
    weights = story.attributions[["SHAP", "WSHAP"]].abs().sum(axis=1).sort_values(ascending=False, kind="stable")
    order = [*story.shared, *weights.index.drop(list(story.shared))]
    lines = []
    for name, *values, unit in story.values.loc[order].itertuples():
        title = f"{name} ({unit})" if unit else name
        if name in story.shared:
            title += "\N{NO-BREAK SPACE}\N{BLACK CIRCLE}"
        lines.append([title, *values])
    caption = (
        "The past patients who most support the prediction, and the one who argues most against it. A range is the "
        "lowest and highest value in the window, and a dash is not measured. A dot marks a feature that was measured "
        "in this patient and in every supporter, and leads in the same direction for both. Supporters nearly always "
        "had the predicted outcome."
    )
    blocks: list[Block] = [Table(pd.DataFrame(heading_lines + lines[:SHOWN_INPUTS], columns=columns), caption)]
    if other_lines := lines[SHOWN_INPUTS:]:
        blocks.append(Details("The other features", [Table(pd.DataFrame(other_lines, columns=columns))]))
    return blocks
