"""Single tabular inputs that nearly give the label away."""

import numpy as np
import pandas as pd

from fusionlens.cohort.types import Cohort
from fusionlens.stats.estimates import area_under_roc, rate
from fusionlens.study import CategoryInput, ImageInput

ALONE = 0.9  # the AUROC that an input must surely pass by itself
PURE = 0.9  # the share of one class that a category must surely pass
COVERS = 0.1  # and the part of that class which it must hold
COMMON = 0.75  # a class this common fills many a category without any leak


def giveaways(cohort: Cohort) -> dict[str, str]:
    """Each suspect input, with the reason in a sentence. Lower 95% limits decide, so chance alone rarely flags one."""
    table, found = cohort.table, {}
    patients, labels = pd.factorize(table["patient"])[0], table["label"].to_numpy(int)
    for (name, spec), absent in zip(cohort.inputs.items(), cohort.missing.T, strict=True):
        if isinstance(spec, ImageInput):
            continue
        values = table[name].astype(object) if isinstance(spec, CategoryInput) else pd.Series("recorded", table.index)
        levels, names = pd.factorize(values.mask(absent, "absent"))
        numbers = table[[] if isinstance(spec, CategoryInput) else spec.fields(name)]
        columns = list(numbers.fillna(numbers.median()).fillna(0).to_numpy(float).T)
        for k in np.unique(labels):
            member = labels == k
            scores = [_rate_among_others(levels, patients, member)] * (len(names) > 1) + columns
            areas = [area_under_roc(score[:, None], member.astype(int), patients) for score in scores]
            if sure := [max(a.value, 1 - a.value) for a in areas if max(a.low, 1 - a.high) > ALONE]:
                found[name] = f"{name} alone nearly gives the label away (AUROC {max(sure):.2f})."
                break
            for level in np.flatnonzero(np.bincount(levels, member) >= COVERS * member.sum()):
                share = rate(member, patients, levels == level)
                if share.low > PURE and member.mean() < COMMON:
                    where = f"where it is {names[level]}, {share.value:.0%} of rows are {cohort.classes[k]}"
                    found[name] = f"{name} nearly gives the label away: {where}."
    return found


def _rate_among_others(levels: np.ndarray, patients: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Each row's category's rate in the other half of the patients, so that many small categories do not score."""
    scores = np.empty(len(levels))
    for half in (patients % 2 == 0, patients % 2 == 1):
        hits, sizes = (np.bincount(levels, weights) for weights in (member & ~half, ~half))
        scores[half] = ((hits + member.mean()) / (sizes + 1))[levels[half]]
    return scores
