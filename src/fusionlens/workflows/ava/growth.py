"""How anchors, consensus features and uncharted regions change as the training set grows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.cohort import Cohort
from fusionlens.influence.quality import places_of
from fusionlens.stats.estimates import area_under_roc, mean, rate
from fusionlens.workflows.ava.candidates import Candidates, with_first
from fusionlens.workflows.ava.explainer import Explainer

NEIGHBOURS, CHARTED_SHARE = 5, 0.9
REGIONS, SMALLEST_REGION = 8, 10


@dataclass(frozen=True)
class Growth:
    """Aggregates only. Each table has a column or a row for each size of the training set."""

    stages: pd.DataFrame  # by size: auroc, uncharted, kept, agreement, and the error among charted and uncharted rows
    consensus: pd.DataFrame  # inputs by sizes: the share of test rows that have the input among their first m
    regions: pd.DataFrame  # regions, in words, by sizes: the share of their test rows that is uncharted


def stages_of(cohort: Cohort, candidates: Candidates) -> list[Explainer]:
    """The best architecture after each prefix of the training rows, and last after all of them."""
    models = candidates.earlier | {len(cohort.rows_of("train")): candidates.models[candidates.best]}
    return [Explainer(m, with_first(cohort, size), candidates.settings, candidates.seed) for size, m in models.items()]


def uncharted(stages: list[Explainer], rows: np.ndarray) -> np.ndarray:
    """Whether each row was far from every training patient seen by each stage: (stages, rows).

    Far means that its nearest ones are more distant than those of nine in ten validation rows are in the end. All
    stages use the last one's scaling, so that they can be compared.
    """
    from sklearn.neighbors import NearestNeighbors

    z, final = stages[-1].z, stages[-1]

    def distance(train: np.ndarray, of: np.ndarray) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(train)), algorithm="brute")
        return search.fit(z[train]).kneighbors(z[of])[0].mean(1)

    far = np.quantile(distance(final.train, final.cohort.rows_of("validation")), CHARTED_SHARE)
    return np.array([distance(stage.train, rows) > far for stage in stages])


def follow_growth(cohort: Cohort, candidates: Candidates) -> Growth:
    stages = stages_of(cohort, candidates)
    final, rng = stages[-1], np.random.default_rng(candidates.seed)
    rows, sizes = final.explained, [str(len(stage.train)) for stage in stages]
    patients, far = final.patients(rows), uncharted(stages, rows)
    anchors = [stage.anchors(rows) for stage in stages]
    consensus = [
        places_of(stage.aggregates(found)["WSHAP"], rng) < candidates.settings.m
        for stage, found in zip(stages, anchors, strict=True)
    ]
    table = []
    for number, stage in enumerate(stages):
        wrong = stage.calls[rows] != stage.y[rows]
        row = area_under_roc(stage.logits[rows], stage.y[rows], patients).columns("auroc")
        row |= rate(far[number], patients).columns("uncharted")
        row |= rate(wrong, patients, ~far[number]).columns("charted_error")
        row |= rate(wrong, patients, far[number]).columns("uncharted_error")
        if number:
            kept = (anchors[number].rows == anchors[number - 1].rows[:, :1]).any(1)
            same = (consensus[number] & consensus[number - 1]).sum(1) / consensus[number].sum(1)
            row |= rate(kept, patients).columns("kept") | mean(same, patients).columns("agreement")
        table.append(row)
    by_region = pd.DataFrame(far.T, columns=sizes).groupby(_regions(final, rows))
    regions = by_region.mean()[by_region.size() >= SMALLEST_REGION]
    return Growth(
        pd.DataFrame(table, sizes),
        pd.DataFrame(np.mean(consensus, axis=1).T, list(cohort.inputs), sizes),
        regions.rename(index=lambda words: f"{words} (n = {by_region.size()[words]})"),
    )


def _regions(final: Explainer, rows: np.ndarray) -> np.ndarray:
    """Each row's cluster among the training rows, named after the two measurements that set it apart."""
    from sklearn.cluster import KMeans

    z, layout = final.z[final.train], final.head.layout
    clusters = KMeans(int(np.clip(len(z) // 100, 1, REGIONS)), n_init=3, random_state=final.seed).fit(z)
    if clusters.n_clusters == 1:
        return np.full(len(rows), "all patients")
    numbers = {name: spec for name, spec in final.cohort.inputs.items() if name not in layout.categorical}
    centres = pd.DataFrame(
        {
            name: clusters.cluster_centers_[:, layout.slices[name]][:, : len(spec.fields(name))].mean(1)
            for name, spec in numbers.items()
        },
        range(clusters.n_clusters),
    )
    words = [
        ", ".join(f"{'high' if centre[name] > 0 else 'low'} {name}" for name in centre.abs().nlargest(2).index)
        for _, centre in centres.iterrows()
    ]
    return np.array(words)[clusters.predict(final.z[rows])]
