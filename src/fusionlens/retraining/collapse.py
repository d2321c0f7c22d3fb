"""Whether the model in use has collapsed since its audit. Beating it then says nothing for a challenger."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fusionlens import privacy
from fusionlens.auditing.stored import StoredAudit
from fusionlens.models import EncodedCohort
from fusionlens.performance.discrimination import Performance
from fusionlens.scoring import Scorer
from fusionlens.stats.estimates import Z, independent_difference
from fusionlens.stats.prevalence import Triple

COLLAPSE = 0.05  # a fall in AUROC
_FALSE_ALARMS = 0.02  # over both sets of rows that are looked at
_WIDER = float(ndtri(1 - _FALSE_ALARMS / 2)) / Z


@dataclass(frozen=True)
class Collapse:
    """Each AUROC comes with its 95% interval.

    Attributes:
        audited: the AUROC that the audit of the model in use reported.
        champion: its AUROC now.
        challenger: on the test patients among the same rows; None where they are too few.
        in_new_rows: whether those are the rows that have arrived since, and not all the test rows.
    """

    audited: Triple
    champion: Triple
    challenger: Triple | None
    in_new_rows: bool


@dataclass(frozen=True)
class Refusals:
    """The rows to which the model in use gives no risk, as their values are out of its range.

    Attributes:
        share: of the rows that were looked at. It is 0 or 1 where it would count a small group.
        about: the input that is most often to blame; None with a share of 0.
    """

    share: float = 0.0
    about: str | None = None


def refusals(champion: StoredAudit, encoded: EncodedCohort) -> Refusals:
    """How many of these rows the model in use refuses. A change of units can leave its AUROC as it was."""
    _, faults = Scorer(champion).predict(encoded)
    refused = np.isin(np.arange(len(encoded.table)), [row for row, _, _ in faults])
    patients = encoded.table["patient"]
    if privacy.group_size(refused, patients) < privacy.SMALLEST_GROUP:
        return Refusals()
    about = Counter(name for _, name, _ in faults).most_common(1)[0][0]
    return Refusals(float(refused.mean()) if privacy.may_count(refused, patients) else 1.0, about)


def has_collapsed(audit: Performance, now: Triple) -> bool:
    """Whether a model's AUROC `now` is clearly under that of its audit, and by more than `COLLAPSE`."""
    change, _, high = independent_difference(now, audit.metrics["auroc"])
    is_clear = change + _WIDER * (high - change) < 0
    # An audit over folds pools several models and all patients. This model may always have done worse on these.
    lowest_audited = min(audit.metrics["auroc"][0], audit.of_kept_model.metrics["auroc"][0])
    return bool(is_clear and now[0] < lowest_audited - COLLAPSE)
