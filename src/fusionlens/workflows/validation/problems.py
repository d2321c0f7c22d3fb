"""Train a model on each known-importance problem, and score it by every method."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from pydantic import Field

from fusionlens.attribution import DEFAULT, PUBLISHED
from fusionlens.attribution.game import By
from fusionlens.attribution.shares import ShareEstimator
from fusionlens.cohort import assemble
from fusionlens.cohort.splits import assign_splits
from fusionlens.errors import InputError
from fusionlens.head import FusionHead
from fusionlens.inputs.imaging.cache import prepare_images
from fusionlens.models import train
from fusionlens.progress import progress
from fusionlens.simulation.known_importance import INPUTS, PROBLEMS, Draw, draw
from fusionlens.stats.estimates import measure
from fusionlens.storage import records
from fusionlens.storage.atomic import atomic_write
from fusionlens.study import Section, Study
from fusionlens.study.loading import pipeline_settings
from fusionlens.study.own_model import OneOrMore

LISTED = range(1, 9)  # the problems that the dissertation lists, and takes its errors over
IDEAL = "ideal"  # the default method on the true decision function: what a perfect model would get

VARIANTS: dict[str, tuple[str, By]] = {
    DEFAULT: (DEFAULT, "input"),
    **{name: (name, "column") for name in (*PUBLISHED, "average", "ig")},
    **{f"{name}_by_input": (name, "input") for name in (*PUBLISHED, "average")},
}


class Settings(Section):
    problems: OneOrMore[Annotated[int, Field(ge=1, le=len(PROBLEMS))]] = Field(tuple(PROBLEMS), min_length=1)


@dataclass(frozen=True)
class Solved:
    problem: int
    accuracy: tuple[float, float, float]  # on test rows: value, low and high
    auroc: float
    truth: np.ndarray  # (inputs,)
    shares: dict[str, np.ndarray]  # by variant: (1 + resamples, inputs)


@dataclass(frozen=True)
class Validation:
    solved: list[Solved]
    rows: int
    test_rows: int
    images: str  # where they come from

    def among(self, problems: range) -> list[Solved]:
        return [one for one in self.solved if one.problem in problems]


def errors(solved: list[Solved], variant: str) -> np.ndarray:
    """Estimate less truth: (1 + resamples, problems, inputs)."""
    return np.stack([one.shares[variant] - one.truth for one in solved], 1)


def rmse(solved: list[Solved], variant: str) -> np.ndarray:
    """Over all these problems and inputs: (1 + resamples,)."""
    return np.sqrt(np.square(errors(solved, variant)).mean((1, 2)))


def validate_importance(study: Study, work: Path, *, finished: Path | None = None) -> Validation:
    """Solve the problems side by side. Those already in the folder `finished` are not solved again."""
    problems = sorted(set(pipeline_settings(Settings, study, "validate_importance").problems))
    if set(study.inputs) != set(INPUTS) or study.model:
        raise InputError(f"The truth is that of a model trained on all four inputs: {', '.join(INPUTS)}.")
    drawn = draw(study, work)
    splits = assign_splits(drawn.index(problems[0]).table.assign(label=0), study.split, study.seed)
    kept = {number: finished / str(number) for number in problems} if finished else {}
    solved = {number: records.load(Solved, folder) for number, folder in kept.items() if folder.exists()}
    if left := [number for number in problems if number not in solved]:
        jobs = Parallel(min(len(left), cpu_count()), return_as="generator_unordered")
        for one in progress(jobs(delayed(solve)(drawn, n, splits, work) for n in left), "Training", len(left)):
            solved[one.problem] = one
            if kept:
                with atomic_write(kept[one.problem]) as partial:
                    records.save(one, partial)
    return Validation([solved[n] for n in problems], len(splits), int((splits == "test").sum()), drawn.origin)


def solve(drawn: Draw, problem: int, splits: pd.Series, work: Path) -> Solved:
    study, index = drawn.study, drawn.index(problem)
    cohort = assemble(index, prepare_images(index, work), splits)
    model = train(cohort, study)
    features = model.encode(cohort)
    head, test = model.head(features.sample("train").z, 0.5), features.sample("test")
    rows = head.rows(test.z, test.y)
    scorer = ShareEstimator(head, rows, study.audit.metric, tolerance=0.1, seed=study.seed)
    order = [head.layout.names.index(name) for name in INPUTS]
    shares = {name: scorer.shares(*variant)[:, order] for name, variant in VARIANTS.items()}

    teacher = drawn.rows.z[cohort.rows_of("test")]
    flat, widths = teacher.reshape(len(teacher), -1), dict.fromkeys(INPUTS, teacher.shape[2])
    ideal = FusionHead(lambda z: PROBLEMS[problem].value(z.reshape(-1, *teacher.shape[1:])), widths, flat)
    shares[IDEAL] = ShareEstimator(ideal, ideal.rows(flat, test.y), seed=study.seed).shares(DEFAULT, "input")

    logits = head.logits(rows.z)
    found = measure(logits, rows.labels, rows.patients, (logits[:, 0] >= 0).astype(np.int64))
    truth = np.array([index.truth[name] for name in INPUTS])
    return Solved(problem, found["accuracy"].triple, found["auroc"].triple[0], truth, shares)
