"""The look that all figures share. Figures are built without pyplot, so they hold no global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from threading import RLock
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
YELLOW = "#F0E442"
GREY = "#666666"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, GREY)

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "image.cmap": "viridis",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fusionlens",
    "text.parse_math": False,  # a column named "$x$" stays text
}
_STYLE_LOCK = RLock()  # Matplotlib's settings are global, and runners may use threads


class NotebookFigure(Figure):
    """A figure that a notebook shows even when pyplot was never imported."""

    def _repr_svg_(self) -> str:
        return svg(self)


@contextmanager
def figure(rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (6.4, 3.6), **grid: Any) -> Iterator[Any]:
    """Draw in the house style: `with figure() as (fig, ax): ...`. `size` is in inches."""
    with _STYLE_LOCK, mpl.rc_context(_STYLE):
        fig = NotebookFigure(figsize=size, layout="tight")
        yield fig, fig.subplots(rows, columns, **grid)


def svg(fig: Figure) -> str:
    """The figure as SVG text, the same on every run."""
    return _rendered(fig, format="svg", metadata={"Date": None, "Creator": None}).decode()


def png(fig: Figure) -> bytes:
    """The figure as the bytes of a PNG file."""
    return _rendered(fig, format="png", dpi=120)


def _rendered(fig: Figure, **options: Any) -> bytes:
    file = BytesIO()
    with _STYLE_LOCK, mpl.rc_context(_STYLE):
        fig.savefig(file, **options)
    return file.getvalue()
