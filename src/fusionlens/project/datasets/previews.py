"""What Kedro-Viz shows of a dataset: aggregate figures only."""

import textwrap
from base64 import b64encode
from typing import TYPE_CHECKING, Any, NewType

from kedro.utils import load_obj

from fusionlens.errors import InputError
from fusionlens.project.datasets.step import StepDataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fusionlens.attribution import ImportanceAssessment
    from fusionlens.missing import MissingAssessment
    from fusionlens.reliability import ReliabilityAssessment

# Kedro-Viz tells the kind of a preview by the name of its type.
ImagePreview = NewType("ImagePreview", str)
JSONPreview = NewType("JSONPreview", str)


class PlottedDataset(StepDataset):
    """A step whose result the function named by `plot` draws."""

    def __init__(self, *, plot: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.plot = plot

    def preview(self) -> ImagePreview:
        from fusionlens.plotting import png

        try:
            figure = load_obj(self.plot)(self.read(self.folder))
        except InputError as error:
            figure = _notice(why_no_preview(error))
        return ImagePreview(b64encode(png(figure)).decode())


def why_no_preview(error: InputError) -> str:
    return f"{error} For another study, start Kedro-Viz with --params=study=NAME."


def _notice(text: str) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 2))
    figure.text(0.02, 0.5, textwrap.fill(text, 70), verticalalignment="center", parse_math=False)
    return figure


def importance(assessment: "ImportanceAssessment") -> "Figure":
    return assessment.default.plot()


def missing(assessment: "MissingAssessment") -> "Figure":
    from fusionlens.missing.plots import plot_expected

    return plot_expected(assessment.table, assessment.test.metric, assessment.test.table)


def reliability(assessment: "ReliabilityAssessment") -> "Figure":
    return assessment.test.plot()
