"""The rows that an audited model keeps in `reference/`. They are patient data."""

from dataclasses import dataclass, field, fields

import numpy as np

from fusionlens.cohort import Cohort
from fusionlens.inputs import file_inputs
from fusionlens.inputs.thumbnails import Thumbnails, has_pictures, pictures_at
from fusionlens.models import EncodedCohort

_SIDE = 96  # pixels, which take about 2 kB a picture


@dataclass(frozen=True)
class ReferenceRows(EncodedCohort):
    """The cohort at the fusion layer, with small pictures of its training rows, which cards show as past patients."""

    pictures: dict[str, Thumbnails] = field(default_factory=dict)  # by input; format 1 kept none

    @classmethod
    def with_pictures(cls, encoded: EncodedCohort, cohort: Cohort) -> "ReferenceRows":
        """`encoded` is the `cohort`, as a model encodes it."""
        is_training = (encoded.table["split"] == "train").to_numpy()
        pictures = {}
        for name, spec in file_inputs(cohort.inputs).items():
            if has_pictures(spec):
                positions = np.where(is_training, cohort.table[name], -1)
                pictures[name] = Thumbnails.of(pictures_at(spec, cohort.pixels[name], positions, _SIDE), _SIDE)
        return cls(**{part.name: getattr(encoded, part.name) for part in fields(EncodedCohort)}, pictures=pictures)
