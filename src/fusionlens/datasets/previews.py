"""What Kedro-Viz shows of a dataset: aggregate figures only."""

from base64 import b64encode
from typing import TYPE_CHECKING, Any

from kedro.utils import load_obj
from kedro_datasets._typing import ImagePreview

from fusionlens.datasets.step import StepDataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fusionlens.attribution import ImportanceAssessment
    from fusionlens.missing import MissingAssessment
    from fusionlens.reliability import ReliabilityAssessment


class PlottedDataset(StepDataset):
    """A step whose result the function named by `plot` draws."""

    def __init__(self, *, plot: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.plot = plot

    def preview(self) -> ImagePreview:
        from fusionlens.plotting import png

        return ImagePreview(b64encode(png(load_obj(self.plot)(self.load()))).decode())


def importance(assessment: "ImportanceAssessment") -> "Figure":
    return assessment.default.plot()


def missing(assessment: "MissingAssessment") -> "Figure":
    from fusionlens.missing.plots import plot_expected

    return plot_expected(assessment.table, assessment.test.metric, assessment.test.table)


def reliability(assessment: "ReliabilityAssessment") -> "Figure":
    return assessment.test.plot()
