"""The page that shows each newly scored patient."""

import numpy as np
import pandas as pd

from fusionlens.report import Chapter, Details, Note, Report, Table
from fusionlens.scoring.cards import Cards, counted
from fusionlens.scoring.overview import score_findings

MAX_CARDS = 2000  # patients shown in full; a browser takes that in its stride
MAX_LINES = 20_000  # and further ones as a line each
UNFOLDED = 10  # up to this many patients, nothing is folded


def by_urgency(scores: pd.DataFrame) -> np.ndarray:
    """Positions in `scores`: out of range first, then rows with a problem, then from the least reliable up."""
    return np.lexsort((scores["reliability"].fillna(0), scores["problem"] == "", ~scores["out_of_range"]))


def patient_page(title: str, scores: pd.DataFrame, cards: Cards, notes: tuple[str, ...], *, simulated: bool) -> Report:
    """A card for each row of `cards`, and a line for each further row of `scores`."""
    lines = scores.iloc[cards.rows.index].to_dict("records")
    card_blocks = list(zip(lines, cards.blocks(lines), strict=True))
    findings = score_findings(scores, shareable=False)
    chapters = [Chapter("How to read this page", [*map(Note, notes), cards.guide()], findings)]
    if len(lines) <= UNFOLDED:
        chapters += [Chapter(line["id"], blocks) for line, blocks in card_blocks]
    else:
        folded = [Details(cards.headline(line), blocks) for line, blocks in card_blocks]
        chapters.append(Chapter("Patients, the least reliable first", [*folded]))

    others = scores.iloc[by_urgency(scores)[len(lines) :]]
    if len(others):
        brief = others.filter(["id", "prediction", "risk", "reliability", "out_of_range", "next_tests", "problem"])
        brief = brief.head(MAX_LINES).rename(columns=lambda name: name.replace("_", " ").capitalize())
        caption = f"{len(brief):,} of the other {len(others):,} rows. The table file has all, in full."
        chapters.append(Chapter("Further patients", [Details("A line each", [Table(brief, caption)])]))

    size = f"{counted(len(scores), 'row')} of {counted(scores['patient'].nunique(), 'patient')}"
    subtitle = f"{size}, scored by model {scores['model'].iloc[0]}."
    return Report(f"New patients: {title}", chapters, subtitle, simulated, patient_level=True)
