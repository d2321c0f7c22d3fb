"""New, unlabelled patients, as a table and a page."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import AuditedModel, StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.errors import InputError
from fusionlens.influence import Influence
from fusionlens.models import EncodedCohort
from fusionlens.report import Chapter, Report
from fusionlens.report.export import write_csv
from fusionlens.scoring.patient_page import MAX_CARDS, Cards, by_urgency, overview_chapter, patient_page, thumbnails
from fusionlens.scoring.scorer import Scorer

ANCHORS = 3
TABLE, PAGE = "scores.csv", "patients.html"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """Patient data. `table` has a row a case, in the order given; docs/scoring.md explains its columns."""

    title: str
    table: pd.DataFrame
    cards: Cards
    notes: tuple[str, ...]
    simulated: bool

    def page(self) -> Report:
        return patient_page(self.title, self.table, self.cards, self.notes, simulated=self.simulated)

    def save(self, folder: str | Path) -> Path:
        """Write `scores.csv` and `patients.html` into `folder`, and give the page's path."""
        write_csv(self.table, Path(folder, TABLE))
        return self.page().save(Path(folder, PAGE))

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, max_rows=20, max_cols=14, float_format="{:.3f}".format)


def score_cohort(audited: StoredAudit, cohort: Cohort) -> Scores:
    scorer, fitted = Scorer(audited), audited.model.fitted
    features = scorer.encode(cohort)
    table = scorer.score_features(features)
    shown = by_urgency(table)[:MAX_CARDS]
    calls = pd.Index(fitted.classes).get_indexer(table["prediction"])
    cards = Cards(
        inputs=fitted.inputs,
        classes=fitted.classes,
        rows=features.table.iloc[shown].set_axis(shown),
        missing=features.missing[shown],
        images=thumbnails(cohort, shown),
        anchors=_anchors(audited, features, calls, shown),
    )
    study = audited.model.study
    return Scores(study.title or study.name, table, cards, cohort.notes, cohort.simulated or audited.model.simulated)


def score_report(model: AuditedModel, scores: Scores) -> Report:
    """The aggregate account of a scoring run. Its figures about the model are those of the audit."""
    table, results = scores.table, model.results
    summary = {
        "cohort": {"rows": len(table), "patients": table["patient"].nunique()},
        "model": {"auroc": results.performance.metrics["auroc"][0]},
        "importance": results.importance.default.table["share"].to_dict(),
    }
    chapters = [overview_chapter(table, model.fitted.classes, scores.notes), Chapter("", [], summary=summary)]
    subtitle = f"Study {model.study.name}. Each patient's results are kept apart, in {PAGE} and {TABLE}."
    return Report(f"New patients: {scores.title}", chapters, subtitle, scores.simulated)


def _anchors(
    audited: StoredAudit, features: EncodedCohort, calls: np.ndarray, shown: np.ndarray
) -> pd.DataFrame | None:
    """The training rows that most support each call: the `row` that they support, their `id` and `label`."""
    if audited.reference is None:
        return None
    past = audited.reference.sample("train")
    try:
        influence = Influence(audited.model.head, past.z, past.y, missing=past.missing, last_layers="auto")
        found = influence.anchors(
            features.z[shown], calls[shown], k=min(ANCHORS, len(past.z)), missing=features.missing[shown]
        )
    except InputError as error:
        log.info("No past patients are shown: %s", error)
        return None
    ids = audited.reference.table.query("split == 'train'")["id"].to_numpy()
    supports, rows = np.asarray(found.influence) > 0, np.asarray(found.rows)
    return pd.DataFrame(
        {"row": shown[supports.nonzero()[0]], "id": ids[rows[supports]], "label": past.y[rows[supports]]}
    )
