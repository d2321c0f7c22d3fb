"""The norm of a note. To an encoder, another language or a file's name may look like an ordinary note."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusionlens.inputs.norms import Norm, Observed
from fusionlens.inputs.norms.features import FEWEST_PATIENTS
from fusionlens.inputs.norms.values import reached_by_many

WORDING = "wording"  # the view with each note's share of words that are in the vocabulary
_RARE = 0.005  # of the training notes
_LEAST_PART = 0.5  # of the share that all but those have


@dataclass(frozen=True)
class NoteNorm(Norm):
    """Adds `least_familiar`: the share of common words under which a note is out of range."""

    least_familiar: float = 0

    @classmethod
    def fit(cls, rows: Observed, ordinary: np.ndarray, columns: int = 1) -> Self:
        others = {view: features for view, features in rows.views.items() if view != WORDING}
        norm = super().fit(replace(rows, views=others), ordinary, columns)
        present = ordinary & ~rows.absent
        patients = rows.patients[present]
        if WORDING not in rows.views or len(np.unique(patients)) < FEWEST_PATIENTS:
            return norm
        shares = rows.views[WORDING][present, 0]
        low = max(np.quantile(shares, _RARE), -reached_by_many(-shares, patients))
        return replace(norm, least_familiar=round(_LEAST_PART * float(low), 2))

    def faults(self, rows: Observed) -> Iterator[tuple[int, str]]:
        is_foreign = rows.views[WORDING][:, 0] < self.least_familiar if WORDING in rows.views else []
        foreign = set(np.flatnonzero(is_foreign).tolist())
        for row in sorted(foreign):
            yield row, f"The {rows.name} text has few familiar words: it may be in another language, or no note."
        yield from (fault for fault in super().faults(rows) if fault[0] not in foreign)
