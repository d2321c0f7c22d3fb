"""Subgroups, shortcuts and the search for failing groups: power, false warnings, coverage and speed."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import Result, speedup
from benchmarks.subgroup_cohorts import grouped_rows, traits_of, with_exact_cases
from fusionlens.fairness import FOUND, Outcomes, Traits, find_shortcuts, judge_subgroups, search_failing_groups
from fusionlens.fairness.levels import group_levels
from fusionlens.fairness.probes import FeatureBlock
from fusionlens.fairness.search import ENOUGH_OF_A_CLASS
from fusionlens.fairness.subgroups import judge_outcomes
from fusionlens.fairness.table import GroupMeasures

TRIALS = 200
UNEQUAL = np.linspace(0.05, 0.4, 10)
FAIR = {
    "500 patients each": {"sizes": [500] * 10},
    "40 patients each": {"sizes": [40] * 10},
    "15 to 1,000 patients, 4 rows each": {"sizes": np.geomspace(15, 1000, 10).astype(int), "rows_each": 4},
    "prevalence 5 to 40%": {"sizes": [500] * 10, "prevalence": UNEQUAL},
}


def main():
    yield from power()
    yield from false_warnings()
    yield from coverage()
    yield from shortcut_coverage()
    yield from search()
    yield from speed()


def power(trials=5 * TRIALS):
    for groups, usual in ((2, 0.625), (2, 0.8), (10, 0.8)):
        rng = np.random.default_rng(0)
        found = 0
        for _ in range(trials):
            rows = with_exact_cases(rng, 100, np.array([usual - 0.25] + [usual] * (groups - 1)))
            gaps = judge_outcomes(rows.outcomes, rows.groups).found
            found += ((gaps["level"] == "0") & (gaps["measure"] == "sensitivity")).any()
        what = f"Sensitivity {usual - 0.25:.3g} against {usual:g}, {groups} groups of 100 cases: found"
        yield Result(what, f"{found / trials:.1%}", "90%", found >= 0.9 * trials)


def false_warnings(trials=TRIALS):
    for name, cohort in FAIR.items():
        rng = np.random.default_rng(0)
        warned = []
        for _ in range(trials):
            rows = grouped_rows(rng, **cohort)
            traits = traits_of(rng, rows)
            answers = [
                judge_outcomes(rows.outcomes, rows.groups),
                find_shortcuts(rows.outcomes, traits),
                search_failing_groups(rows.outcomes, traits),
            ]
            warned.append([answer.verdict == FOUND for answer in answers])
        each = "subgroups {:.1%}, shortcuts {:.1%}, search {:.1%}".format(*np.mean(warned, axis=0))
        share = np.any(warned, axis=1).mean()
        yield Result(f"A fair model, ten groups, {name}: any warning", f"{share:.1%} ({each})", "10%", share <= 0.1)


def coverage(trials=5 * TRIALS):
    """The truth is measured on half a million patients."""
    for name, options in {
        "one row a patient": {},
        "4 rows a patient": {"rows_each": 4},
        "4 rows, half at other sites": {"rows_each": 4, "moves": 0.5},
    }.items():
        rng = np.random.default_rng(0)
        shares = np.array([2, 3, 5])
        options |= {"prevalence": np.array([0.3, 0.2, 0.15]), "sensitivity": np.array([0.6, 0.8, 0.85])}
        truth = _table(grouped_rows(rng, 50_000 * shares, **options)).iloc[0]
        lines = pd.DataFrame([_table(grouped_rows(rng, 75 * shares, **options)).iloc[0] for _ in range(trials)])
        yield _covered(f"in a group of 150 patients, {name}", lines, truth)


def _table(rows):
    return GroupMeasures(rows.outcomes, group_levels(rows.groups["site"], rows.outcomes.patients)).table()


def shortcut_coverage(trials=2 * TRIALS):
    """A model that adds its site's prevalence to an honest score. The truth is measured on 200,000 patients."""

    def measured(rng, patients, rows_each):
        rows = grouped_rows(rng, [patients // 2] * 2, np.array([0.1, 0.4]), rows_each=rows_each)
        site = rows.groups.to_numpy()
        outcomes = replace(rows.outcomes, scores=rows.outcomes.scores + 2 * site)
        image = FeatureBlock(np.arange(len(site)), site + 2 * rng.normal(size=(len(site), 3)))
        answer = find_shortcuts(outcomes, Traits(rows.groups, features={"xray": [image]}))
        return pd.concat([answer.table.iloc[0], answer.probes.iloc[0].add_prefix("probe_")])

    for rows_each in (1, 4):
        rng = np.random.default_rng(0)
        truth = measured(rng, 200_000, rows_each)
        lines = pd.DataFrame([measured(rng, 500, rows_each) for _ in range(trials)])
        yield _covered(f"on shortcuts, in 500 patients with {rows_each} rows each", lines, truth)


def _covered(what, lines, truth):
    names = [column.removesuffix("_low") for column in truth.index if column.endswith("_low")]
    shares = {name: ((lines[f"{name}_low"] <= truth[name]) & (truth[name] <= lines[f"{name}_high"])) for name in names}
    covered = pd.DataFrame(shares).mean()
    measured = f"{covered.min():.1%} ({covered.idxmin()}) to {covered.max():.1%} ({covered.idxmax()})"
    return Result(f"Coverage of {len(names)} intervals {what}", measured, "90 to 98%", covered.between(0.9, 0.98).all())


def search(trials=TRIALS):
    rng = np.random.default_rng(0)
    found = honest = 0
    for _ in range(trials):
        rows = grouped_rows(rng, [4 * ENOUGH_OF_A_CLASS, ENOUGH_OF_A_CLASS], sensitivity=np.array([0.8, 0.4]))
        values = pd.DataFrame(rng.normal(size=(len(rows.groups), 10))).add_prefix("lab").join(rows.groups)
        found += search_failing_groups(rows.outcomes, Traits(values=values)).verdict == FOUND

        labs = values.drop(columns="site")
        risks = expit(labs.to_numpy() @ np.linspace(1, 0, 10) - 2)
        outcomes = Outcomes.of(rng.random(len(risks)) < risks, risks, risks > 0.2)
        honest += search_failing_groups(outcomes, Traits(values=labs)).verdict == FOUND
    what = f"Search, {ENOUGH_OF_A_CLASS} cases: sensitivity 0.4 against 0.8 in a fifth of the patients, found"
    yield Result(what, f"{found / trials:.0%}", "90%", found >= 0.9 * trials)
    yield Result(
        "Search: a group in the true risks of ten inputs", f"{honest / trials:.0%}", "10%", honest <= 0.1 * trials
    )


def speed(resamples=10):
    from fairlearn import metrics
    from sklearn.metrics import precision_score

    rows = grouped_rows(np.random.default_rng(0), [10_000] * 10)
    y, predictions = rows.outcomes.y, rows.outcomes.predictions
    start = time.process_time()
    judge_subgroups(y, rows.outcomes.risks, predictions, None, rows.groups)
    ours = time.process_time() - start

    rates = {name: getattr(metrics, name) for name in ("true_positive_rate", "false_positive_rate", "selection_rate")}
    start = time.process_time()
    metrics.MetricFrame(
        metrics=rates | {"ppv": precision_score},
        y_true=y,
        y_pred=predictions,
        sensitive_features=rows.groups,
        n_boot=resamples,
        ci_quantiles=[0.025, 0.975],
        random_state=0,
    )
    peer = (time.process_time() - start) * (100 + 1) / (resamples + 1)
    name = f"fairlearn's four rates with 100 resamples, scaled from {resamples}"
    yield speedup("The subgroup table, 100,000 rows in ten groups", ours, peer, name, 20)
