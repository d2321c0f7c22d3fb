"""One patient's card: the prediction, the pictures, each input's contribution, and the tests worth ordering."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.inputs import Input, file_inputs
from fusionlens.models import EncodedCohort, Model
from fusionlens.reliability.estimator import LINEAR
from fusionlens.report import Block, Note, Picture, Table, Text
from fusionlens.report.wording import estimate, listed

_THUMBNAIL = 112  # pixels a side, or twice that on a page of few cards
_FEW_CARDS = 100
_INPUTS_SHOWN = 12
_LONGEST_BAR = 10  # marks

ScoreLine = dict[Any, Any]  # one row of the table of scores


@dataclass(frozen=True)
class Cards:
    """What the cards show besides the scores, for the rows that get one, in the page's order."""

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    rows: pd.DataFrame  # of the cohort's table, indexed by position in the cohort
    missing: np.ndarray  # (cards, inputs)
    images: dict[str, np.ndarray]  # by input: (cards, channels, size, size)
    anchors: pd.DataFrame | None  # the past patients: the `row` that they support, their `id` and `label`

    @classmethod
    def of(
        cls,
        model: Model,
        cohort: Cohort,
        encoded: EncodedCohort,
        shown: np.ndarray,
        anchors: pd.DataFrame | None = None,
    ) -> "Cards":
        """The cards of the rows at the positions `shown`. `encoded` is the cohort, as `model` encodes it."""
        side = 2 * _THUMBNAIL if len(shown) <= _FEW_CARDS else _THUMBNAIL
        images = {}
        for name, spec in file_inputs(model.inputs).items():
            if len(cohort.pixels.get(name, ())):
                pictures = spec.thumbnails(cohort.pixels[name], cohort.table[name].to_numpy()[shown], side)
                if pictures is not None:
                    images[name] = pictures
        rows = encoded.table.iloc[shown].set_axis(shown)
        return cls(model.inputs, model.classes, rows, encoded.missing[shown], images, anchors)

    def blocks(self, lines: list[ScoreLine]) -> list[list[Block]]:
        """Each card's blocks. `lines` are the scores of `rows`, in their order."""
        anchors = {} if self.anchors is None else dict(list(self.anchors.groupby("row")))
        cards = []
        for place, (row, values) in enumerate(self.rows.to_dict("index").items()):
            card = self._card(place, lines[place], values)
            if row in anchors:
                card.append(self._past_patients(anchors[row]))
            cards.append(card)
        return cards

    def headline(self, line: ScoreLine) -> str:
        """The card in one line."""
        parts = [f"{line['id']}: {line['prediction']}"]
        if line["out_of_range"]:
            parts.append("OUT OF RANGE")
        else:
            if len(self.classes) == 2:
                parts.append(f"risk {_chance(line['risk'])}")
            parts.append(f"reliability {_chance(line['reliability'])}")
        if line["next_tests"]:
            parts.append(f"next test: {line['next_tests'].split(', ')[0]}")
        if line["problem"]:
            parts.append("PROBLEM")
        return " \N{MIDDLE DOT} ".join(parts)

    def guide(self) -> Text:
        """How to read the cards."""
        sentences = [
            "Reliability is how often a call like this one was right for held-out patients with the same inputs absent."
        ]
        if len(self.classes) == 2:
            sentences.append(
                f"Risk is the calibrated chance of “{self.classes[1]}”. The threshold weighs a missed case and a false "
                "alarm by how rare each class is, so a rare condition is called at a low risk, and such a call has a "
                "low reliability."
            )
        if self.anchors is not None:
            sentences.append("Past patients are picked for supporting the call, so they are no second opinion.")
        sentences.append(
            "Contributions move the model's own output, before calibration, from that of the average training "
            "patient. The gain from an absent input is the fall in log-loss that it brought for patients with a "
            "similar prediction: 0 is useless, and 0.69 turns a coin toss into certainty."
        )
        return Text(" ".join(sentences))

    def _card(self, place: int, line: ScoreLine, values: dict[Any, Any]) -> list[Block]:
        absent = [name for name, lacking in zip(self.inputs, self.missing[place], strict=True) if lacking]
        blocks = [self._prediction(line)]
        if line["problem"]:
            blocks.append(Note(line["problem"]))
        if len(absent) == len(self.inputs):
            blocks.append(Note("Every input is absent, so the call says nothing about this patient."))
        if line["basis"] == LINEAR:
            guess = f"No curve is stored for these absent inputs: the numbers are a rough guess by {LINEAR}."
            blocks.append(Note(guess))
        for name, pictures in self.images.items():
            if name not in absent:
                blocks.append(Picture.of_pixels(pictures[place], name))
        blocks.append(self._contributions(line, values, absent))
        if with_gain := [name for name in absent if pd.notna(line[f"gain_{name}"])]:
            blocks.append(_gains(line, with_gain))
        return blocks

    def _prediction(self, line: ScoreLine) -> Block:
        who = "" if line["patient"] == line["id"] else f"Patient {line['patient']}. "
        text = f"{who}The model calls this “{line['prediction']}”."
        if line["out_of_range"]:
            return Note(f"{text} Do not rely on it: the row is unlike those that the model was checked on.")
        text += f" Reliability is {_banded(line, 'reliability')}."
        if len(self.classes) == 2:
            text += f" The risk of “{self.classes[1]}” is {_banded(line, 'risk')}."
        return Text(text)

    def _contributions(self, line: ScoreLine, values: dict[Any, Any], absent: list[str]) -> Table:
        points = {name: 100 * line[f"contribution_{name}"] for name in self.inputs}
        names = sorted(points, key=lambda name: -abs(points[name]))
        largest = max(abs(points[names[0]]), 1)
        rows = []
        for name in names[:_INPUTS_SHOWN]:
            value = "absent" if name in absent else self.inputs[name].card_text(name, values)
            mark = "\u25b2" if points[name] > 0 else "\u25bd"
            length = round(_LONGEST_BAR * abs(points[name]) / largest)
            rows.append((name, value, f"{points[name]:+z.1f}", mark * length))
        if others := names[_INPUTS_SHOWN:]:
            rows.append((counted(len(others), "other input"), "", f"{sum(points[name] for name in others):+z.1f}", ""))
        towards = self.classes[1] if len(self.classes) == 2 else line["prediction"]
        return Table(pd.DataFrame(rows, columns=["Input", "Value", f"Points towards “{towards}”", ""], dtype=object))

    def _past_patients(self, anchors: pd.DataFrame) -> Text:
        pairs = zip(anchors["id"], anchors["label"], strict=True)
        names = listed(f"{name} ({self.classes[label]})" for name, label in pairs)
        return Text(f"Past patients who most support this call: {names}.")


def counted(number: int, noun: str) -> str:
    """1 row, or 1,200 rows."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _gains(line: ScoreLine, inputs: list[str]) -> Table:
    inputs = sorted(inputs, key=lambda name: -line[f"gain_{name}"])
    gains = [estimate(line[f"gain_{name}"], line[f"low_gain_{name}"], line[f"high_gain_{name}"], 3) for name in inputs]
    return Table(pd.DataFrame({"Absent input, the most useful first": inputs, "Expected gain": gains}))


def _chance(value: float) -> str:
    """Rounding must not promise certainty."""
    if value > 0.99:
        return "over 99%"
    if value < 0.01:
        return "under 1%"
    return f"{value:.0%}"


def _banded(line: ScoreLine, name: str) -> str:
    return f"{_chance(line[name])} ({_chance(line[f'{name}_low'])} to {_chance(line[f'{name}_high'])})"
