"""The importance methods' error against known truth. Trains thirty models: about five minutes on two cores.

The images are OrganAMNIST's if FUSIONLENS_TEST_DATA holds the folder `organamnist`, and drawn phantoms otherwise.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import ndtri

from benchmarks.harness import Result
from fusionlens.attribution import DEFAULT, PUBLISHED
from fusionlens.attribution.permutation import reliance
from fusionlens.attribution.shares import ShareEstimator
from fusionlens.head import FusionHead
from fusionlens.stats.estimates import area_under_roc
from fusionlens.study.loading import load_study
from fusionlens.workflows.validation import validate_importance
from fusionlens.workflows.validation.problems import IDEAL, LISTED, rmse

SEEDS = (0, 1, 2)
WEIGHTS = ([9, 1, 0, 0], [4, 2, 1, 0.5], [3, 2, 2, 1, 1, 1, 1, 0.5, 0.5] + [0] * 8)
COHORTS = {"little noise": (0.05, 0.5), "noisy labels": (1, 0.5), "noisy labels, 5% prevalence": (1, 0.05)}


def main():
    yield from graded_weights()
    yield from known_problems()


def graded_weights():
    """Problems 1 to 7 give equal shares to all inputs that matter, so they reward any method that flattens."""
    for name, (noise, prevalence) in COHORTS.items():
        trials = [scales(np.array(weights), noise, prevalence, seed) for weights in WEIGHTS for seed in range(8)]
        found = ", ".join(f"{scale} {np.mean([one[scale] for one in trials]) ** 0.5:.3f}" for scale in trials[0])
        yield Result(f"RMSE of input shuffling on linear problems with graded weights, {name}", found)


def scales(weights, noise, prevalence, seed):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((8000, len(weights)))
    signal = z @ weights / np.linalg.norm(weights) + noise * rng.standard_normal(len(z))
    y = (signal > np.quantile(signal, 1 - prevalence)).astype(int)
    fitted = np.linalg.lstsq(z[2000:], y[2000:] - prevalence)[0]
    head = FusionHead(lambda rows: rows @ fitted, {f"x{j}": 1 for j in range(len(weights))}, z[2000:])
    falls = ShareEstimator(head, head.rows(z[:2000], y[:2000]), seed=seed).falls("input")
    area = area_under_roc(head.logits(z[:2000]), y[:2000], np.arange(2000)).value
    scores = {
        "default": reliance(falls)[0],
        "plain fall": falls[0].clip(0),
        "root of the fall in d'": np.sqrt(ndtri(area) - ndtri(area - falls[0].clip(0))),
    }
    return {name: np.square(score / score.sum() - weights / weights.sum()).mean() for name, score in scores.items()}


def known_problems():
    organs = Path(os.environ.get("FUSIONLENS_TEST_DATA", "."), "organamnist")
    source, images = (str(organs), "OrganAMNIST") if organs.is_dir() else (None, "phantoms")
    with TemporaryDirectory() as work:
        studies = [load_study("synthetic", {"source": source, "seed": seed, "data": {"seed": seed}}) for seed in SEEDS]
        runs = [validate_importance(study, Path(work)) for study in studies]

    def error(variant, problems=LISTED):
        return np.array([rmse(run.among(problems), variant)[0] for run in runs])

    ours, average = error(DEFAULT), error("average")
    what = f"Default importance, RMSE on problems 1 to 8, {images}, mean of three seeds"
    yield Result(what, f"{ours.mean():.3f} ({', '.join(f'{e:.3f}' for e in ours)})", "0.042", ours.mean() <= 0.042)
    ratio = ours.mean() / average.mean()
    yield Result("As a share of the published average's", f"{ratio:.2f} (of {average.mean():.3f})", "0.5", ratio <= 0.5)
    yield Result("The same method on the true decision functions", f"{error(IDEAL).mean():.3f}")
    for title, suffix in (("as published", ""), ("on whole inputs", "_by_input")):
        found = ", ".join(f"{name} {error(name + suffix).mean():.3f}" for name in (*PUBLISHED, "average"))
        yield Result(f"The published methods, {title}", found)
    for number in (9, 10):
        ours, average = (error(name, range(number, number + 1)).mean() for name in (DEFAULT, "average"))
        yield Result(f"Problem {number}", f"{ours:.3f}, against {average:.3f} for the published average")
