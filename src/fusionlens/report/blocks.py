"""What a page is made of. All text is escaped when the page is written."""

from __future__ import annotations

from base64 import b64encode
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str


@dataclass(frozen=True)
class Note:
    """A warning that the reader must not miss."""

    text: str


@dataclass(frozen=True)
class Link:
    """A table's cell that names one of the page's `addresses`, and leads there."""

    text: str


@dataclass(frozen=True)
class Table:
    """A data frame without its index. Floats get three decimals; other formats are made as text beforehand."""

    frame: pd.DataFrame
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    """An image that is held in the page itself, as a data URI."""

    image: str | Figure  # a data URI, or a figure that is drawn when a page first needs it
    caption: str  # what it shows and how to read it
    narrow: bool = False  # two narrow pictures stand side by side

    @cached_property
    def uri(self) -> str:
        if isinstance(self.image, str):
            return self.image
        from fusionlens.plotting import svg

        return "data:image/svg+xml;base64," + b64encode(svg(self.image).encode()).decode()

    @classmethod
    def of(cls, figure: Figure, caption: str) -> Picture:
        """A Matplotlib figure, as SVG."""
        return cls(figure, caption, narrow=figure.get_figwidth() <= 4.8)

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, caption: str) -> Picture:
        """A patient's image (channels, height, width), for patient-level pages only."""
        from PIL import Image

        eight_bit = (pixels * (255 / np.iinfo(pixels.dtype).max)).astype(np.uint8)
        file = BytesIO()
        Image.fromarray(np.moveaxis(eight_bit, 0, -1).squeeze()).save(file, "PNG")
        return cls("data:image/png;base64," + b64encode(file.getvalue()).decode(), caption, narrow=True)


@dataclass(frozen=True)
class Details:
    """Blocks that stay folded until the reader asks. They are open in print."""

    title: str
    blocks: list[Block]


Block = Text | Note | Table | Picture | Details
WarningKind = Literal[
    "too_little_data",
    "chance",
    "leak",
    "miscalibrated",
    "subgroup",
    "shortcut",
    "no_added_value",
    "drift",
    "overlap",
    "input",
]


@dataclass(frozen=True)
class Finding:
    """One or two plain sentences, under a topic of a few words.

    Attributes:
        warning: its kind, if it is a warning. Every warning is on the first screen, and in the summary's `warnings`.
        about: the input or column that a warning concerns, if there is one.
        minor: whether it opens its own chapter, and leaves the first screen to others. A warning never does.
        unsettled: whether its check neither found a fault nor ruled one out. The verdict then names its topic.
    """

    topic: str
    text: str
    warning: WarningKind | None = None
    about: str | None = None
    minor: bool = False
    unsettled: bool = False


@dataclass(frozen=True)
class Chapter:
    """One subject's share of a report: its part of the page, of the first screen and of `summary.json`.

    Attributes:
        appendix: whether it stands folded at the end of the page.
        file: the name under which a pipeline also saves it as a page of its own, if it does.
    """

    title: str
    blocks: list[Block]
    findings: list[Finding] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    appendix: bool = False
    file: str = ""
