"""A study's mean maps, from a bounded sample of the patients that its model was not trained on."""

import numpy as np

from fusionlens import privacy
from fusionlens.cohort import Cohort
from fusionlens.heat_maps.branches import picture_inputs
from fusionlens.heat_maps.first_pass import FirstPass
from fusionlens.heat_maps.means import MOST_OUTCOMES, CohortMeans, MeanMaps, mean_maps, rows_to_average
from fusionlens.heat_maps.results import COARSE_SIDE
from fusionlens.heat_maps.stored import cohort_maps
from fusionlens.models import EncodedCohort, Model

MOST_PATIENTS = 120  # for each image, in all outcomes together


def cohort_means(
    model: Model, cohort: Cohort, encoded: EncodedCohort, seed: int, first_pass: FirstPass | None = None
) -> CohortMeans:
    """The mean maps of test patients, and of validation patients where those are few. `encoded` is the cohort."""
    names = list(picture_inputs(model))
    if not names:
        return CohortMeans()
    head = model.audited_head(encoded)
    rng = np.random.default_rng(seed)
    unseen = np.concatenate([rng.permutation(cohort.rows_of(split)) for split in ("test", "validation")])
    y, patients = cohort.table["label"].to_numpy(np.int64), cohort.table["patient"].to_numpy()
    first_pass = first_pass or FirstPass()
    passes = 1 if first_pass.by_column.keys() >= set(names) else len(first_pass.outcomes)  # over a picture, at most
    most = max(privacy.SMALLEST_GROUP, MOST_PATIENTS // passes // min(len(cohort.classes), MOST_OUTCOMES))

    by_input: dict[str, MeanMaps | None] = {}
    notes = []
    for name in names:
        holders = unseen[~encoded.missing[unseen, list(model.inputs).index(name)]]
        rows = holders[rows_to_average(y[holders], patients[holders], most)]
        found = cohort_maps(model, head, cohort, encoded, rows, side=COARSE_SIDE, inputs=[name], first_pass=first_pass)
        if found.note:
            notes.append(found.note)
        else:
            by_input[name] = mean_maps(found.by_input[name], y[rows], patients[rows]) if len(rows) else None
    return CohortMeans(by_input, tuple(notes), most)
