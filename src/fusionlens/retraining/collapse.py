"""Whether the model in use has collapsed since its audit. Beating it then says nothing for a challenger."""

from dataclasses import dataclass

from scipy.special import ndtri

from fusionlens.performance.discrimination import Performance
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


def has_collapsed(audit: Performance, now: Triple) -> bool:
    """Whether a model's AUROC `now` is clearly under that of its audit, and by more than `COLLAPSE`."""
    change, _, high = independent_difference(now, audit.metrics["auroc"])
    is_clear = change + _WIDER * (high - change) < 0
    # An audit over folds pools several models and all patients. This model may always have done worse on these.
    lowest_audited = min(audit.metrics["auroc"][0], audit.of_kept_model.metrics["auroc"][0])
    return bool(is_clear and now[0] < lowest_audited - COLLAPSE)
