"""The page that shows each newly scored patient, and the aggregate account of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.reliability.estimator import LINEAR
from fusionlens.report.blocks import Block, Chapter, Details, Finding, Note, Picture, Table, Text
from fusionlens.report.page import Report
from fusionlens.report.wording import estimate, listed
from fusionlens.study import ImageInput, Input, NumberInput

MAX_CARDS = 2000  # patients shown in full; a browser takes that in its stride
MAX_LINES = 20_000  # and further ones as a line each
UNFOLDED = 10  # up to this many patients, nothing is folded
LOW = 0.7  # the reliability under which a call is in doubt
FEWEST = 10  # with fewer patients, an aggregate would tell of one of them
_THUMBNAIL, _INPUTS_SHOWN, _BAR = 112, 12, 10


@dataclass(frozen=True)
class Cards:
    """What the page shows besides the scores, for the patients who get a card, in order."""

    inputs: dict[str, Input]
    classes: tuple[str, ...]
    rows: pd.DataFrame  # of the cohort's table, indexed by position in the scores
    missing: np.ndarray  # (cards, inputs)
    images: dict[str, np.ndarray]  # by input: (cards, channels, size, size)
    anchors: pd.DataFrame | None


def by_urgency(table: pd.DataFrame) -> np.ndarray:
    """Positions in `table`: out of range first, then rows with a problem, then from the least reliable up."""
    return np.lexsort((table["reliability"].fillna(0), table["problem"] == "", ~table["out_of_range"]))


def thumbnails(cohort: Cohort, shown: np.ndarray) -> dict[str, np.ndarray]:
    small = {}
    for name, pixels in cohort.pixels.items():
        if len(pixels):
            step = -(-pixels.shape[-1] // (_THUMBNAIL if len(shown) > 100 else 2 * _THUMBNAIL))
            small[name] = np.array(pixels[:, :, ::step, ::step][cohort.table[name].to_numpy()[shown]])
    return small


def overview_chapter(table: pd.DataFrame, classes: tuple[str, ...], notes: tuple[str, ...]) -> Chapter:
    """Aggregates only."""
    if table["patient"].nunique() < FEWEST:
        text = f"{_count(len(table), 'row')} scored: too few patients to sum up here without pointing to one."
        return Chapter("New patients", [*map(Note, notes)], [Finding("Scored", text)])
    absent = table["missing"].str.split(", ").explode().loc[lambda names: names != ""].value_counts()
    blocks: list[Block] = [*map(Note, notes)]
    if len(absent):
        blocks.append(Table(absent.rename_axis("Input").reset_index(name="Rows that lack it"), "Absent inputs."))
    summary = {
        "calls": {name: int((table["prediction"] == name).sum()) for name in classes},
        "mean_reliability": table["reliability"].mean(),
        "out_of_range": table["out_of_range"].sum(),
        "problems": (table["problem"] != "").sum(),
        "incomplete": (table["missing"] != "").sum(),
    }
    return Chapter("New patients", blocks, _findings(table), {"scores": summary})


def patient_page(title: str, table: pd.DataFrame, cards: Cards, notes: tuple[str, ...], *, simulated: bool) -> Report:
    lines = table.iloc[cards.rows.index].to_dict("records")
    anchors = (
        {} if cards.anchors is None else {row: _anchors(some, cards) for row, some in cards.anchors.groupby("row")}
    )
    shown = [
        (_headline(line, cards.classes), _card(line, values, place, cards) + anchors.get(row, []))
        for place, (line, (row, values)) in enumerate(zip(lines, cards.rows.to_dict("index").items(), strict=True))
    ]
    chapters = [Chapter("How to read this page", [*map(Note, notes), _guide(cards)], _findings(table))]
    if len(shown) <= UNFOLDED:
        chapters += [Chapter(line["id"], blocks) for line, (_, blocks) in zip(lines, shown, strict=True)]
    else:
        chapters.append(Chapter("Patients, the least reliable first", [Details(*card) for card in shown]))
    if len(rest := table.iloc[by_urgency(table)[len(shown) :]]):
        brief = rest.filter(["id", "prediction", "risk", "reliability", "out_of_range", "next_tests", "problem"])
        caption = f"{min(len(rest), MAX_LINES):,} of the other {len(rest):,} rows. The table file has all, in full."
        brief = brief.head(MAX_LINES).rename(columns=lambda name: name.replace("_", " ").capitalize())
        chapters.append(Chapter("Further patients", [Details("A line each", [Table(brief, caption)])]))
    subtitle = f"{_count(len(table), 'row')} of {_count(table['patient'].nunique(), 'patient')}."
    return Report(f"New patients: {title}", chapters, subtitle, simulated, patient_level=True)


def examples_page(title: str, table: pd.DataFrame, cards: Cards, *, simulated: bool) -> Report:
    """A chapter for each pair of true and called class, the wrong calls first. `cards` has every row of `table`."""
    kinds: dict[tuple[bool, str, str], list[Block]] = {}
    for place, (line, values) in enumerate(zip(table.to_dict("records"), cards.rows.to_dict("records"), strict=True)):
        truth, card = cards.classes[values["label"]], _card(line, values, place, cards)
        blocks = kinds.setdefault((truth == line["prediction"], truth, line["prediction"]), [])
        blocks += [Details(_headline(line, cards.classes), card)] if blocks else [Text(f"{line['id']}:"), *card]
    chapters = [
        Chapter(f"{'Right' if right else 'Wrong'}: “{truth}” called “{call}”", blocks)
        for (right, truth, call), blocks in sorted(kinds.items())
    ]
    subtitle = "Test rows. For each outcome: its most reliable call and, folded, a middling one and the least reliable."
    guide = Chapter("How to read this page", [_guide(cards)])
    return Report(f"Examples: {title}", [guide, *chapters], subtitle, simulated, patient_level=True)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _findings(table: pd.DataFrame) -> list[Finding]:
    calls = listed(f"{count:,} “{name}”" for name, count in table["prediction"].value_counts().items())
    doubtful = f"Reliability is under {LOW:.0%} for {(table['reliability'] < LOW).sum():,} of them."
    findings = [Finding("Calls", f"{calls}. {doubtful}")]
    if strange := table["out_of_range"].sum():
        text = (
            f"{_count(strange, 'row')} unlike the patients that the model was checked on. Do not rely on such a call."
        )
        findings.append(Finding("Out of range", text, warning=True))
    if faulty := (table["problem"] != "").sum():
        text = f"{_count(faulty, 'row')} with a problem, such as an unreadable image or an unseen category."
        findings.append(Finding("Problems", f"{text} What could not be read counts as absent.", warning=True))
    if incomplete := (table["missing"] != "").sum():
        helped = (table["next_tests"] != "").sum()
        text = f"{_count(incomplete, 'row')} with an input absent; a further test may help {helped:,}."
        findings.append(Finding("Absent inputs", text))
    return findings


def _guide(cards: Cards) -> Text:
    text = "Reliability is how often a call like this one was right for held-out patients with the same inputs absent. "
    if len(cards.classes) == 2:
        text += (
            f"Risk is the calibrated chance of “{cards.classes[1]}”. The threshold weighs a missed case and a false "
            "alarm by how rare each class is, so a rare condition is called at a low risk, and such a call has a low "
            "reliability. "
        )
    if cards.anchors is not None:
        text += "Past patients are picked for supporting the call, so they are no second opinion. "
    return Text(
        text + "Contributions move the model's own output, before calibration, from that of the average training "
        "patient. The gain from an absent input is the fall in log-loss that it brought for patients with a similar "
        "prediction: 0 is useless, and 0.69 turns a coin toss into certainty."
    )


def _chance(value: float) -> str:
    """Rounding must not promise certainty."""
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"


def _banded(line: dict[Any, Any], name: str) -> str:
    return f"{_chance(line[name])} ({_chance(line[f'{name}_low'])} to {_chance(line[f'{name}_high'])})"


def _headline(line: dict[Any, Any], classes: tuple[str, ...]) -> str:
    parts = [f"{line['id']}: {line['prediction']}"]
    if line["out_of_range"]:
        parts.append("OUT OF RANGE")
    else:
        parts += [f"risk {_chance(line['risk'])}"] if len(classes) == 2 else []
        parts.append(f"reliability {_chance(line['reliability'])}")
    parts += [f"next test: {line['next_tests'].split(', ')[0]}"] * bool(line["next_tests"])
    return " \N{MIDDLE DOT} ".join(parts + ["PROBLEM"] * bool(line["problem"]))


def _card(line: dict[Any, Any], values: dict[Any, Any], place: int, cards: Cards) -> list[Block]:
    absent = [name for name, lacking in zip(cards.inputs, cards.missing[place], strict=True) if lacking]
    who = "" if line["patient"] == line["id"] else f"Patient {line['patient']}. "
    call = f"{who}The model calls this “{line['prediction']}”."
    blocks: list[Block] = []
    if line["out_of_range"]:
        blocks.append(Note(f"{call} Do not rely on it: the row is unlike those that the model was checked on."))
    else:
        risk = f" The risk of “{cards.classes[1]}” is {_banded(line, 'risk')}." if len(cards.classes) == 2 else ""
        blocks.append(Text(f"{call} Reliability is {_banded(line, 'reliability')}.{risk}"))
    if line["problem"]:
        blocks.append(Note(line["problem"]))
    if len(absent) == len(cards.inputs):
        blocks.append(Note("Every input is absent, so the call says nothing about this patient."))
    if line["basis"] == LINEAR:
        blocks.append(Note(f"No curve is stored for these absent inputs: the numbers are a rough guess by {LINEAR}."))
    blocks += [Picture.of_pixels(pixels[place], name) for name, pixels in cards.images.items() if name not in absent]
    blocks.append(_contributions(line, values, absent, cards))
    if known := sorted((n for n in absent if pd.notna(line[f"gain_{n}"])), key=lambda n: -line[f"gain_{n}"]):
        gains = [(n, estimate(line[f"gain_{n}"], line[f"low_gain_{n}"], line[f"high_gain_{n}"], 3)) for n in known]
        blocks.append(Table(pd.DataFrame(gains, columns=["Absent input, the most useful first", "Expected gain"])))
    return blocks


def _contributions(line: dict[Any, Any], values: dict[Any, Any], absent: list[str], cards: Cards) -> Table:
    points = {name: 100 * line[f"contribution_{name}"] for name in cards.inputs}
    names = sorted(points, key=lambda name: -abs(points[name]))
    largest = max(abs(points[names[0]]), 1)
    rows = [
        (
            name,
            "absent" if name in absent else _value(name, cards.inputs[name], values),
            f"{points[name]:+z.1f}",
            ("\u25b2" if points[name] > 0 else "\u25bd") * round(_BAR * abs(points[name]) / largest),
        )
        for name in names[:_INPUTS_SHOWN]
    ]
    if rest := names[_INPUTS_SHOWN:]:
        rows.append((_count(len(rest), "other input"), "", f"{sum(points[name] for name in rest):+z.1f}", ""))
    towards = cards.classes[1] if len(cards.classes) == 2 else line["prediction"]
    return Table(pd.DataFrame(rows, columns=["Input", "Value", f"Points towards “{towards}”", ""], dtype=object))


def _value(name: str, spec: Input, values: dict[Any, Any]) -> str:
    if isinstance(spec, ImageInput):
        return "image"
    if not isinstance(spec, NumberInput):
        return str(values[name])
    numbers = [values[field] for field in spec.fields(name)]
    if len(numbers) > 4:
        return _count(len(numbers), "number")
    return f"{', '.join('absent' if pd.isna(number) else f'{number:g}' for number in numbers)} {spec.unit}".strip()


def _anchors(anchors: pd.DataFrame, cards: Cards) -> list[Block]:
    past = listed(
        f"{name} ({cards.classes[label]})" for name, label in zip(anchors["id"], anchors["label"], strict=True)
    )
    return [Text(f"Past patients who most support this call: {past}.")]
