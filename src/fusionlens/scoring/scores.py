"""New, unlabelled patients, as a table and a page."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import AuditedModel, StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.head import FusionHead
from fusionlens.influence import Influence
from fusionlens.models import EncodedCohort
from fusionlens.report import Chapter, Report
from fusionlens.report.export import write_csv
from fusionlens.scoring.cards import Cards
from fusionlens.scoring.cautions import unchecked_inputs
from fusionlens.scoring.overview import overview_chapter
from fusionlens.scoring.patient_page import MAX_CARDS, by_urgency, patient_page
from fusionlens.scoring.scorer import Scorer
from fusionlens.scoring.shift_chapter import shift_chapter
from fusionlens.scoring.shifts import batch_shifts

ANCHORS = 3
TABLE = "scores.csv"
PAGE = "patients.html"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """What `fl.score` gives. It is patient data.

    Attributes:
        table: a row a case, in the order given; docs/scoring.md explains its columns.
        shifts: a row an input, on how far the batch lies from the training patients; None if the model cannot tell.
        unchecked: for each input whose values could not be checked, the reason.
    """

    title: str
    table: pd.DataFrame
    cards: Cards
    notes: tuple[str, ...]
    simulated: bool
    shifts: pd.DataFrame | None = None
    unchecked: dict[str, str] = field(default_factory=dict)

    def page(self) -> Report:
        """The page with a card for each patient."""
        return patient_page(self.title, self.table, self.cards, self.notes, simulated=self.simulated)

    def save(self, folder: str | Path) -> Path:
        """Write `scores.csv` and `patients.html` into `folder`, which is made if need be.

        Returns:
            The page's path.

        Raises:
            OSError: if the folder cannot be written.
        """
        write_csv(self.table, Path(folder, TABLE))
        return self.page().save(Path(folder, PAGE))

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, max_rows=20, max_cols=14, float_format="{:.3f}".format)


def score_cohort(audit: StoredAudit, cohort: Cohort) -> Scores:
    """Score every row of `cohort`, and prepare cards for the most urgent."""
    scorer = Scorer(audit)
    model = audit.model.fitted
    encoded = scorer.encode(cohort)
    shifts = batch_shifts(audit.model, encoded)
    table = scorer.score_encoded(encoded, shifts)

    shown = by_urgency(table)[:MAX_CARDS]
    predictions = pd.Index(model.classes).get_indexer(table["prediction"])
    cards = Cards.of(model, cohort, encoded, shown, _anchors(audit, encoded, predictions, shown))
    study = audit.model.study
    simulated = cohort.simulated or audit.model.simulated
    unchecked = unchecked_inputs(audit.model, encoded)
    return Scores(study.title or study.name, table, cards, cohort.notes, simulated, shifts=shifts, unchecked=unchecked)


def score_report(model: AuditedModel, scores: Scores) -> Report:
    """The aggregate account of a scoring run. Its figures about the model are those of the audit."""
    table = scores.table
    model_id = table["model"].iloc[0]
    auroc, _, _ = model.results.performance.metrics["auroc"]
    summary = {
        "cohort": {"rows": len(table), "patients": table["patient"].nunique()},
        "model": {"id": model_id, "auroc": auroc},
        "importance": model.results.importance.default.table["share"].to_dict(),
    }
    overview = overview_chapter(table, model.fitted.classes, scores.notes, scores.unchecked)
    chapters = [overview, shift_chapter(scores.shifts), Chapter("", [], summary=summary)]
    subtitle = f"Model {model_id}. Each patient's results are kept apart, in {PAGE} and {TABLE}."
    return Report(f"New patients: {scores.title}", chapters, subtitle, scores.simulated)


def _anchors(
    audit: StoredAudit, encoded: EncodedCohort, predictions: np.ndarray, shown: np.ndarray
) -> pd.DataFrame | None:
    """The training rows that most support each prediction: the `row` that they support, their `id` and `label`."""
    head = audit.model.head
    if audit.reference is None or not isinstance(head, FusionHead):
        return None
    past = audit.reference.sample("train")
    count = min(ANCHORS, len(past.z))
    try:
        influence = Influence(head, past.z, past.y, missing=past.missing, last_layers="auto")
        anchors = influence.anchors(encoded.z[shown], predictions[shown], k=count, missing=encoded.missing[shown])
    except InputError as error:
        log.info("No past patients are shown: %s", error)
        return None
    ids = audit.reference.table.query("split == 'train'")["id"].to_numpy()
    supports = np.asarray(anchors.influence) > 0
    past_rows = np.asarray(anchors.rows)[supports]
    return pd.DataFrame({"row": shown[supports.nonzero()[0]], "id": ids[past_rows], "label": past.y[past_rows]})
