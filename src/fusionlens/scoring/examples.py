"""Test rows that the model got right and wrong, as patient cards (Azmat's figures 5.3 and 5.8)."""

import numpy as np

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.heat_maps.first_pass import FirstPass
from fusionlens.models import EncodedCohort
from fusionlens.scoring.cards import Cards
from fusionlens.scoring.contact_sheet import contact_sheets
from fusionlens.scoring.patient_page import Worklist, guide_chapter
from fusionlens.scoring.scorer import Scorer

EACH = 3
MAX_OUTCOMES = 12  # pairs of true and predicted class; the commonest are shown
_MAX_ROWS = 2000  # plenty to choose from


def examples(
    audit: StoredAudit, cohort: Cohort, encoded: EncodedCohort, first_pass: FirstPass | None = None
) -> Worklist:
    """A few test rows for each pair of true and predicted class, then the contact sheets. `encoded` is the cohort."""
    scorer = Scorer(audit)
    shown = _chosen_rows(scorer, cohort, encoded)
    rows = encoded.take(shown)
    scores = scorer.score_encoded(rows).assign(outcome=rows.table["label"].to_numpy(np.int64))
    cards = Cards.of(audit, cohort.take(shown), rows, scores, first_pass)
    study = audit.model.study
    return Worklist(
        f"Examples: {study.title or study.name}",
        [*contact_sheets(cohort), guide_chapter(scores, cards)],
        "Test rows. For each pair of prediction and outcome: the most reliable, a middling one and the least reliable.",
        cohort.simulated,
        scores=scores,
        cards=cards,
    )


def _chosen_rows(scorer: Scorer, cohort: Cohort, encoded: EncodedCohort) -> np.ndarray:
    """For each outcome, its most reliable test row, a middling one and its least reliable."""
    test = cohort.rows_of("test")
    test = test[:: 1 + (len(test) - 1) // _MAX_ROWS]
    predicted = scorer.predict(encoded.take(test))[0]
    predicted = predicted.set_axis(test).assign(label=cohort.table["label"].to_numpy()[test])
    if not predicted["out_of_range"].all():
        predicted = predicted[~predicted["out_of_range"]]  # whose cards show no prediction
    predicted = predicted.sort_values("reliability", ascending=False)
    outcomes = [rows.index for _, rows in predicted.groupby(["label", "prediction"])]
    commonest = sorted(outcomes, key=len)[-MAX_OUTCOMES:]
    return np.concatenate([rows[np.unique(np.linspace(0, len(rows) - 1, EACH).astype(int))] for rows in commonest])
