"""The warning that some rows could not be judged, as the model gave no prediction for them."""

from fusionlens import privacy
from fusionlens.cohort import Cohort
from fusionlens.cohort.flow import flow_lines
from fusionlens.report import Chapter, Finding
from fusionlens.sources.score_columns import NO_PREDICTION


def left_out_chapter(rows: str, lack: str) -> Chapter:
    """A warning on some `rows`, as a sentence counts them, which have what `lack` says."""
    text = f"{rows.capitalize()} have {lack}, and were left out. The figures may not hold for such patients."
    return Chapter("Rows left out", [], [Finding("Rows left out", text, warning="input")])


def unpredicted_chapters(cohort: Cohort) -> list[Chapter]:
    """That warning, if the cohort lost rows for want of a prediction."""
    counts = [line.removed for line in flow_lines(cohort.flow) if line.rule == NO_PREDICTION]
    texts = [f"{privacy.FEW} patients" if count is None else f"{count:,} rows" for count in counts]
    return [left_out_chapter(text, "no prediction") for text in texts]
