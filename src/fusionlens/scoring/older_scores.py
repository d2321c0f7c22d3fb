"""Scores as format 1 stored them, made fit for today's page."""

import numpy as np
import pandas as pd

from fusionlens.inputs.thumbnails import Thumbnails
from fusionlens.report import Finding
from fusionlens.scoring.cards import SIDE, Cards, counted

_LATER_COLUMNS = {
    "out_of_range_inputs": "",
    "shifted_inputs": "",
    "gaps": "",
    "caution": "",
    "risk_threshold": np.nan,
    "model": "(not recorded)",
}


def with_todays_cards(scores: pd.DataFrame, cards: Cards) -> tuple[pd.DataFrame, Cards, Finding]:
    """The rows that had a card, their cards in today's form, and a finding that says what the page lacks."""
    lacking = {name: empty for name, empty in _LATER_COLUMNS.items() if name not in scores}
    carded = scores.iloc[cards.rows.index].reset_index(drop=True).assign(**lacking)
    pictures = {}
    for name, images in (cards.images or {}).items():
        absent = cards.missing[:, list(cards.inputs).index(name)]
        present = (None if lacks else pixels for pixels, lacks in zip(images, absent, strict=True))
        pictures[name] = Thumbnails.of(present, SIDE)
    todays = Cards(
        cards.inputs,
        cards.classes,
        cards.rows.reset_index(drop=True),
        cards.missing,
        pictured=np.arange(len(carded)),
        pictures=pictures,
        no_past="These scores were stored without their values.",
    )
    text = "An earlier release stored these scores. Score the patients again for thresholds, maps and past patients."
    if len(carded) < len(scores):
        text += f" The table of scores has {counted(len(scores) - len(carded), 'further row')}."
    return carded, todays, Finding("Older scores", text)
