"""Simulated scores whose true rates are known, for the tests and the benchmark of thresholds and gates."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fusionlens.performance.assurance import assurance
from fusionlens.performance.discrimination import Performance
from fusionlens.performance.threshold_table import as_cells, flag_measures
from fusionlens.performance.zones import ZONES, zone_outcomes
from fusionlens.retraining.collapse import has_collapsed
from fusionlens.retraining.comparison import benefit_cells
from fusionlens.retraining.gates import Gates, is_clear_fall, subgroup_check
from fusionlens.retraining.group_changes import Outputs, flagging_as_many, group_changes
from fusionlens.stats.estimates import area_under_roc
from fusionlens.stats.population import Population
from fusionlens.stats.thresholds import balanced_cut

PREVALENCE = 0.2
STATED = 0.03
SEPARATION = 1.5  # of the cases' scores from the others', in standard deviations: an AUROC of 0.86


def draw(rng, patients, rows_each=1, separation=SEPARATION):
    """Scores, labels and patients. A patient's rows share half their noise, and four in five share their label."""
    codes = np.repeat(np.arange(patients), rows_each)
    own_label = rng.random(len(codes)) < PREVALENCE
    y = np.where(rng.random(len(codes)) < 0.8, (rng.random(patients) < PREVALENCE)[codes], own_label).astype(int)
    noise = (rng.normal(size=patients)[codes] + rng.normal(size=len(codes))) / np.sqrt(2)
    return separation * y + noise, y, codes


def true_measures(cut):
    found, alarmed = ndtr(SEPARATION - cut), ndtr(-cut)
    truth = {"sensitivity": found, "specificity": 1 - alarmed}
    truth |= {"lr_positive": found / alarmed, "lr_negative": (1 - found) / (1 - alarmed)}
    for end, prevalence in (("_at_prevalence", STATED), ("", PREVALENCE)):
        flagged = prevalence * found + (1 - prevalence) * alarmed
        ppv = prevalence * found / flagged
        truth |= {f"flag_rate{end}": flagged, f"ppv{end}": ppv, f"needed_to_evaluate{end}": 1 / ppv}
        truth[f"npv{end}"] = (1 - prevalence) * (1 - alarmed) / (1 - flagged)
    for name, beta in (("f1", 1), ("f_half", 0.5), ("f2", 2)):
        truth[name] = (1 + beta**2) * ppv * found / (beta**2 * ppv + found)
    return truth


def true_zones(edges, prevalence):
    of_cases, of_others = (np.diff(ndtr(np.array([-np.inf, *edges, np.inf]) - mean)) for mean in (SEPARATION, 0))
    share = prevalence * of_cases + (1 - prevalence) * of_others
    cases = prevalence * of_cases
    return pd.DataFrame({"share": share, "cases": cases, "of_cases": of_cases, "risk": cases / share}, list(ZONES))


def covered(rng, patients, rows_each, cut=0.75, edges=(-0.14, 1.64)):
    """For one sample, whether each interval holds its truth."""
    score, y, codes = draw(rng, patients, rows_each)
    cells = as_cells(flag_measures(score >= cut, Population(y, codes, STATED)))
    holds = {name: cells[f"{name}_low"] <= true <= cells[f"{name}_high"] for name, true in true_measures(cut).items()}
    for stated, end in ((None, ""), (STATED, " at prevalence")):
        table = zone_outcomes(np.searchsorted(edges, score), Population(y, codes, stated)).table
        for name, true in true_zones(edges, stated or PREVALENCE).items():
            inside = (table[f"{name}_low"] <= true) & (true <= table[f"{name}_high"])
            holds |= {f"{zone}: {name}{end}": is_inside for zone, is_inside in inside.items()}
    return holds


def target_outcome(rng, point, patients, rows_each):
    """For one threshold: its true rate, whether that is in the stated range and meets the target, and the chance."""
    score, y, codes = draw(rng, patients, rows_each)
    cut = point.cut(score, y)
    counted = point.counted(y)
    stated = assurance(point, score[counted], cut, codes[counted])
    true = true_measures(cut)[point.kind]
    is_met = true <= point.target if point.kind == "flag_rate" else true >= point.target
    return {
        "rate": true,
        "covered": stated.expected[1] <= true <= stated.expected[2],
        "met": is_met,
        "chance": stated.chance,
    }


def rejections(rng, patients, rows_each=1, fault=0.0, blunted=0.0):
    """Which gates reject one of two models that are equally good but for what is planted. There are ten subgroups.

    Args:
        fault: how much lower the challenger scores the cases of one site.
        blunted: how much too high its threshold stands.
    """
    samples = [draw(rng, patients, rows_each) for _ in range(2)]
    (held, held_y, _), (score, y, codes) = samples
    columns = {"site": "abc", "sex": "FM", "ward": "vwxyz"}
    groups = pd.DataFrame({name: rng.choice(list(values), patients)[codes] for name, values in columns.items()})
    margins = []
    for _ in range(2):  # each model has noise and a threshold of its own
        cut = balanced_cut(held + rng.normal(0, 0.3, len(held)), held_y)
        margins.append(score + rng.normal(0, 0.3, len(score)) - cut)
    old, new = margins[0], margins[1] - fault * (y * (groups["site"] == "a")).to_numpy() - blunted
    flagged = (new >= 0).astype(int)
    as_many = flagging_as_many(old, flagged.sum())
    changes = group_changes(Outputs(old[:, None], as_many), Outputs(new[:, None], flagged), y, codes, groups)
    benefit = pd.Series(benefit_cells(old >= 0, flagged, Population(y, codes), y.mean()))
    return {
        "subgroups": not subgroup_check(changes, Gates().max_subgroup_drop).passed,
        "net benefit": is_clear_fall(benefit, Gates().max_net_benefit_drop),
    }


def collapses(rng, patients, rows_each=1, separation=SEPARATION):
    """Whether a model is said to have collapsed on either of two sets of rows that have this separation."""

    def auroc(separation):
        score, y, codes = draw(rng, patients, rows_each, separation)
        return area_under_roc(score[:, None], y, codes).triple

    audit = Performance({"auroc": auroc(SEPARATION)}, np.zeros((2, 2)), {}, 0.5, patients, patients, 0, (0, 0))
    return any(has_collapsed(audit, auroc(separation)) for _ in range(2))
