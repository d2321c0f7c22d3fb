"""The report's chapter on where the model looked: each image's mean map by outcome."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.errors import InputError
from fusionlens.head.rows import CheckedSample
from fusionlens.heat_maps import HeatMaps, colours
from fusionlens.heat_maps.means import MOST_OUTCOMES, CohortMeans, MeanMaps, mean_maps
from fusionlens.report import Block, Chapter, Finding, Picture, Table, Text
from fusionlens.report.wording import estimate, listed, triple
from fusionlens.stats.estimates import independent_difference

TITLE = "Where the model looked"
_REGIONS = (
    ("top left", "top", "top right"),
    ("left", "centre", "right"),
    ("bottom left", "bottom", "bottom right"),
)
_CONCENTRATED = 2 / 9  # of a difference in one ninth of the picture, from which that region is named


def heat_map_chapters(means: CohortMeans, classes: Sequence[str]) -> list[Chapter]:
    """One chapter on all images; none for a model without any."""
    if not means.by_input and not means.notes:
        return []
    shown = {name: one for name, one in means.by_input.items() if one is not None}
    blocks: list[Block] = [Text(note) for note in means.notes]
    if lacking := [name for name in means.by_input if name not in shown]:
        blocks.append(Text(f"There is no mean map of {listed(lacking)}, as every outcome has {privacy.FEW} patients."))
    if not shown:
        return [Chapter(TITLE, blocks)]

    panels = {name: _panels(one, classes) for name, one in shown.items()}
    scale = max(colours.shared_scale(np.stack(list(maps.values()))) for maps in panels.values())
    towards = f"“{classes[1]}”" if len(classes) == 2 else "each patient's predicted outcome"
    sample = f", up to {means.most_patients} of each outcome" if means.most_patients else ""
    introduction = f"These are mean maps of patients whom the model was not trained on{sample}."
    blocks.insert(0, Text(f"{introduction} {colours.legend(scale, towards)}"))
    for name, one in shown.items():
        blocks.append(_figure(name, one, panels[name], scale, classes))
    blocks.append(_table(shown, classes))
    findings = [Finding(TITLE, _sentence(name, one, classes), minor=True) for name, one in shown.items()]
    summary = {name: _summary(one, classes) for name, one in shown.items()}
    return [Chapter(TITLE, blocks, findings, {"heat_maps": summary})]


def means_of(heat_maps: HeatMaps | Iterable[HeatMaps], rows: CheckedSample) -> CohortMeans:
    """The means of a caller's maps, which are those of the first of `rows`.

    Raises:
        InputError: if they are no maps, or are those of other rows.
    """
    given = list(heat_maps) if isinstance(heat_maps, list | tuple) else [heat_maps]
    by_input = {}
    for found in given:
        if not isinstance(found, HeatMaps):
            raise InputError("`heat_maps` takes what `split.heat_maps` returns, or a list of those.")
        y, patients = rows.labels[: len(found.maps)], rows.patients[: len(found.maps)]
        if len(y) < len(found.maps) or (found.y is not None and not np.array_equal(found.y, y)):
            raise InputError(
                f"The maps of {found.name!r} are not those of the rows that are judged. Make them from the same "
                "loader, or from its first batches, and with shuffle=False."
            )
        by_input[found.name] = mean_maps(found, y, patients)
    return CohortMeans(by_input)


def _has_difference(means: MeanMaps, classes: Sequence[str]) -> bool:
    return len(classes) == len(means.maps) == 2


def _panels(means: MeanMaps, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """The maps to draw, by title. What all pictures have in common cancels in the difference."""
    panels = {f"“{classes[label]}”": one for label, one in zip(means.table["label"], means.maps, strict=True)}
    if _has_difference(means, classes):
        panels["Difference"] = means.maps[1] - means.maps[0]
    return panels


def _figure(name: str, means: MeanMaps, panels: dict[str, np.ndarray], scale: float, classes: Sequence[str]) -> Picture:
    pictures = np.stack([means.picture] * len(panels))
    fig = colours.overlays(pictures, np.stack(list(panels.values())), list(panels), scale)
    caption = (
        f"The mean map of {name} by true outcome, over those patients' mean picture. A finding whose place varies "
        "between patients is smeared out."
    )
    if left_out := [f"“{outcome}”" for label, outcome in enumerate(classes) if label not in set(means.table["label"])]:
        beyond = f", or not among the {MOST_OUTCOMES} commonest" if len(classes) > MOST_OUTCOMES else ""
        caption += f" Left out, with {privacy.FEW} such patients{beyond}: {listed(left_out)}."
    return Picture.of(fig, caption)


def _table(shown: dict[str, MeanMaps], classes: Sequence[str]) -> Table:
    lines = [
        (name, classes[line["label"]], *(estimate(*triple(line, key, 100), 1) for key in ("contribution", "edge")))
        for name, means in shown.items()
        for line in means.table.to_dict("records")
    ]
    frame = pd.DataFrame(lines, columns=["Image", "True outcome", "Mean contribution, points", "Of that, at the edge"])
    return Table(frame, "The edge is the outer eighth on each side, 44% of the picture, where markers and labels lie.")


def _sentence(name: str, means: MeanMaps, classes: Sequence[str]) -> str:
    lines = means.table.to_dict("records")
    if not _has_difference(means, classes):
        line = max(lines, key=lambda line: abs(line["contribution"]))
        points = estimate(*triple(line, "contribution", 100), 1)
        most = ", the most of any outcome" if len(lines) > 1 else ""
        return f"For patients with outcome “{classes[line['label']]}”, {name} adds {points} points on average{most}."
    value, low, high = independent_difference(*(triple(line, "contribution", 100) for line in reversed(lines)))
    points = estimate(value, low, high, 1)
    text = (
        f"On average, {name} adds {points} more points to the risk of patients with outcome “{classes[1]}” than to "
        "that of the others"
    )
    if round(low, 1) <= 0 <= round(high, 1):
        return f"{text}, which is no clear difference."
    return f"{text}. {_place((means.maps[1] - means.maps[0]) * np.sign(value))}"


def _place(difference: np.ndarray) -> str:
    """Where most of a map with a positive sum lies, in a sentence."""
    strips = np.array_split(difference.clip(0), 3)
    density = np.array([[ninth.mean() for ninth in np.array_split(strip, 3, axis=1)] for strip in strips])
    if density.max() < _CONCENTRATED * density.sum():
        return "No one region stands out."
    row, column = np.unravel_index(density.argmax(), density.shape)
    return f"The difference is strongest at the picture's {_REGIONS[row][column]}."


def _summary(means: MeanMaps, classes: Sequence[str]) -> dict[str, dict]:
    return {classes[label]: line for label, line in means.table.set_index("label").to_dict("index").items()}
