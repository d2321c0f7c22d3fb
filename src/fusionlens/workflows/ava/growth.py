"""How anchors, consensus features and uncharted regions change as the training set grows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.cohort import Cohort
from fusionlens.influence.quality import places_of
from fusionlens.stats.estimates import area_under_roc, mean, rate
from fusionlens.workflows.ava.candidates import Candidates, with_first
from fusionlens.workflows.ava.explainer import Explainer

NEIGHBOURS = 5
CHARTED_SHARE = 0.9
MOST_REGIONS = 8
ROWS_PER_REGION = 100  # training rows


@dataclass(frozen=True)
class Growth:
    """Each table has a column or a row for each size of the training set. Small groups are NaN or left out."""

    stages: pd.DataFrame  # by size: auroc, uncharted, kept, agreement, and the error among charted and uncharted rows
    consensus: pd.DataFrame  # inputs by sizes: the share of test rows that have the input among their first m
    regions: pd.DataFrame  # regions, in words, by sizes: the share of their test rows that is uncharted


def stages_of(cohort: Cohort, candidates: Candidates) -> list[Explainer]:
    """The best architecture after each prefix of the training rows, and last after all of them."""
    models = candidates.earlier | {len(cohort.rows_of("train")): candidates.models[candidates.best]}
    return [
        Explainer(model, with_first(cohort, size), candidates.settings, candidates.seed)
        for size, model in models.items()
    ]


def uncharted(stages: list[Explainer], rows: np.ndarray) -> np.ndarray:
    """Whether each row was far from every training patient seen by each stage: (stages, rows).

    Far means that its nearest ones are more distant than those of nine in ten validation rows are in the end. All
    stages use the last one's scaling, so that they can be compared.
    """
    from sklearn.neighbors import NearestNeighbors

    final = stages[-1]

    def distance_to_nearest(train: np.ndarray, queries: np.ndarray) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(train)), algorithm="brute").fit(final.z[train])
        distances, _ = search.kneighbors(final.z[queries])
        return distances.mean(1)

    limit = np.quantile(distance_to_nearest(final.train, final.cohort.rows_of("validation")), CHARTED_SHARE)
    return np.array([distance_to_nearest(stage.train, rows) > limit for stage in stages])


def follow_growth(cohort: Cohort, candidates: Candidates) -> Growth:
    """Explain the same test patients after each stage of training, and measure what changes.

    Raises:
        InputError: if the explained patients are a small group.
    """
    stages = stages_of(cohort, candidates)
    final = stages[-1]
    final.require_enough_explained()
    rows = final.explained
    patients = final.patients(rows)
    sizes = [str(len(stage.train)) for stage in stages]
    is_uncharted = uncharted(stages, rows)
    rng = np.random.default_rng(candidates.seed)

    anchors = []
    consensus = []  # for each stage (rows, inputs): whether the input is among the row's first m
    lines: list[dict[str, float]] = []
    for stage, far in zip(stages, is_uncharted, strict=True):
        anchors.append(stage.anchors(rows))
        consensus.append(places_of(stage.aggregates(anchors[-1])["WSHAP"], rng) < candidates.settings.m)
        wrong = stage.predictions[rows] != stage.y[rows]
        line = area_under_roc(stage.logits[rows], stage.y[rows], patients).columns("auroc")
        line |= rate(far, patients).columns("uncharted")
        line |= rate(wrong, patients, ~far).columns("charted_error")
        line |= rate(wrong, patients, far).columns("uncharted_error")
        if lines:
            anchor_before = anchors[-2].rows[:, :1]
            anchor_kept = (anchors[-1].rows == anchor_before).any(1)
            agreement = (consensus[-1] & consensus[-2]).sum(1) / consensus[-1].sum(1)
            line |= rate(anchor_kept, patients).columns("kept")
            line |= mean(agreement, patients).columns("agreement")
        lines.append(line)

    consensus_shares = np.column_stack([_shares_of_rows(marks, patients) for marks in consensus])
    return Growth(
        stages=pd.DataFrame(lines, sizes),
        consensus=pd.DataFrame(consensus_shares, list(cohort.inputs), sizes),
        regions=_uncharted_by_region(final, pd.DataFrame(is_uncharted.T, columns=sizes)),
    )


def _shares_of_rows(consensus: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """For each input, the share of rows that `consensus` (rows, inputs) marks; NaN where it must be withheld.

    A rare condition leads the explanations of just those who have it, so its share would count them.
    """
    sizes = [privacy.group_size(members, patients) for members in consensus.T]
    return np.where(privacy.hidden_groups(sizes), np.nan, consensus.mean(0))


def _uncharted_by_region(final: Explainer, is_uncharted: pd.DataFrame) -> pd.DataFrame:
    """The mean of `is_uncharted` (explained rows, sizes) in each region that may be named and counted."""
    regions = _region_names(final)
    test_regions = regions[final.explained]
    patients = final.cohort.table["patient"].to_numpy()
    names = np.unique(test_regions)
    sizes = np.array([privacy.group_size(test_regions == name, patients[final.explained]) for name in names])
    for position, name in enumerate(names):  # a region's name describes its training patients too
        training_size = privacy.group_size(regions[final.train] == name, patients[final.train])
        if privacy.is_small(training_size):
            sizes[position] = min(sizes[position], training_size)
    by_region = is_uncharted.groupby(test_regions)
    shown = by_region.mean().loc[names[~privacy.hidden_groups(sizes)]]
    return shown.rename(index=lambda name: f"{name} (n = {by_region.size()[name]})")


def _region_names(final: Explainer) -> np.ndarray:
    """Every row's cluster among the training rows, named after the two measurements that set it apart."""
    from sklearn.cluster import KMeans

    count = int(np.clip(len(final.train) // ROWS_PER_REGION, 1, MOST_REGIONS))
    if count == 1:
        return np.full(len(final.z), "all patients")
    clusters = KMeans(count, n_init=3, random_state=final.seed).fit(final.z[final.train])
    centres = pd.DataFrame(index=range(count))
    for name, fields in final.measurements.items():
        # An input's first columns are its values. Any others mark absence, or the distance from the middle.
        columns = clusters.cluster_centers_[:, final.head.layout.slices[name]]
        centres[name] = columns[:, : len(fields)].mean(1)
    names = [_describe_centre(centre) for _, centre in centres.iterrows()]
    return np.array(names)[clusters.predict(final.z)]


def _describe_centre(centre: pd.Series) -> str:
    """Name the two values that lie farthest from zero.

    >>> _describe_centre(pd.Series({"age": 0.1, "urea": 1.2, "sodium": -0.8}))
    'high urea, low sodium'
    """
    extremes = centre.abs().nlargest(2).index
    return ", ".join(f"{'high' if centre[name] > 0 else 'low'} {name}" for name in extremes)
