"""Test rows that the model got right and wrong, as patient cards (Azmat's figures 5.3 and 5.8)."""

from collections import defaultdict

import numpy as np

from fusionlens.auditing.stored import StoredAudit
from fusionlens.cohort import Cohort
from fusionlens.models import EncodedCohort
from fusionlens.report import Block, Chapter, Details, Report, Text
from fusionlens.scoring.cards import Cards
from fusionlens.scoring.contact_sheet import contact_sheets
from fusionlens.scoring.scorer import Scorer

EACH = 3
MAX_OUTCOMES = 12  # pairs of true and predicted class; the commonest are shown
_MAX_ROWS = 2000  # plenty to choose from


def examples(audit: StoredAudit, cohort: Cohort, encoded: EncodedCohort) -> Report:
    """A chapter for each pair of true and predicted class, the wrong ones first. `encoded` is the cohort."""
    scorer = Scorer(audit)
    model = audit.model.fitted
    shown = _chosen_rows(scorer, cohort, encoded)
    cards = Cards.of(model, cohort, encoded, shown)
    lines = scorer.score_encoded(encoded.take(shown)).to_dict("records")

    by_outcome: dict[tuple[bool, str, str], list[Block]] = defaultdict(list)
    for line, label, card in zip(lines, cards.rows["label"], cards.blocks(lines), strict=True):
        truth = model.classes[label]
        blocks = by_outcome[truth == line["prediction"], truth, line["prediction"]]
        if blocks:
            blocks.append(Details(cards.headline(line), card))
        else:
            blocks += [Text(f"{line['id']}:"), *card]

    chapters = [Chapter("How to read this page", [cards.guide()]), *contact_sheets(cohort)]
    for (right, truth, prediction), blocks in sorted(by_outcome.items()):
        chapters.append(Chapter(f"{'Right' if right else 'Wrong'}: “{truth}” called “{prediction}”", blocks))
    study = audit.model.study
    subtitle = "Test rows. For each outcome: its most reliable call and, folded, a middling one and the least reliable."
    return Report(f"Examples: {study.title or study.name}", chapters, subtitle, cohort.simulated, patient_level=True)


def _chosen_rows(scorer: Scorer, cohort: Cohort, encoded: EncodedCohort) -> np.ndarray:
    """For each outcome, its most reliable test row, a middling one and its least reliable."""
    test = cohort.rows_of("test")
    test = test[:: 1 + (len(test) - 1) // _MAX_ROWS]
    predicted = scorer.reliability.predict(encoded.features[test], missing=encoded.missing[test])
    predicted = predicted.set_axis(test).assign(label=cohort.table["label"].to_numpy()[test])
    predicted = predicted.sort_values("reliability", ascending=False)
    outcomes = [rows.index for _, rows in predicted.groupby(["label", "prediction"])]
    commonest = sorted(outcomes, key=len)[-MAX_OUTCOMES:]
    return np.concatenate([rows[np.unique(np.linspace(0, len(rows) - 1, EACH).astype(int))] for rows in commonest])
