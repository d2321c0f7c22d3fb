"""Test rows that the model got right and wrong, as patient cards (Azmat's figures 5.3 and 5.8)."""

import numpy as np

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.models import EncodedCohort
from fusionlens.report import Report
from fusionlens.scoring.patient_page import Cards, examples_page, thumbnails
from fusionlens.scoring.scorer import Scorer

EACH = 3
MAX_KINDS = 12  # of pairs of true and called class; the commonest are shown
_MAX_ROWS = 2000  # plenty to choose from


def examples(audited: StoredAudit, cohort: Cohort, features: EncodedCohort) -> Report:
    """For each outcome, its most reliable call, a middling one and its least reliable. `features` are the cohort's."""
    scorer, fitted, test = Scorer(audited), audited.model.fitted, cohort.rows_of("test")
    test = test[:: 1 + (len(test) - 1) // _MAX_ROWS]
    said = scorer.reliability.predict(features.z[test], missing=features.missing[test]).set_axis(test)
    said = said.assign(label=cohort.table["label"].to_numpy()[test]).sort_values("reliability", ascending=False)
    kinds = sorted((rows.index for _, rows in said.groupby(["label", "prediction"])), key=len)[-MAX_KINDS:]
    shown = np.concatenate([rows[np.unique(np.linspace(0, len(rows) - 1, EACH).astype(int))] for rows in kinds])
    chosen = features.take(shown)
    cards = Cards(fitted.inputs, fitted.classes, chosen.table, chosen.missing, thumbnails(cohort, shown), None)
    study = audited.model.study
    return examples_page(study.title or study.name, scorer.score_features(chosen), cards, simulated=cohort.simulated)
