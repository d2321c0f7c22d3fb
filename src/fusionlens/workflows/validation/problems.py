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
from fusionlens.cohort.splits import assign_splits
from fusionlens.errors import InputError
from fusionlens.head import FusionHead
from fusionlens.models import train
from fusionlens.progress import progress
from fusionlens.section import Section
from fusionlens.simulation.known_importance import INPUTS, PROBLEMS, Draw, draw
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.stats.estimates import measure
from fusionlens.storage import records
from fusionlens.storage.atomic import atomic_write
from fusionlens.study import Study
from fusionlens.study.loading import pipeline_settings
from fusionlens.study.own_model import OneOrMore

LISTED = range(1, 9)  # the problems that the dissertation lists, and takes its errors over
IDEAL = "ideal"  # the default method on the true decision function: what a perfect model would get

# By name: the method, and whether it takes whole inputs or single columns.
VARIANTS: dict[str, tuple[str, By]] = {
    DEFAULT: (DEFAULT, "input"),
    **{name: (name, "column") for name in (*PUBLISHED, "average", "ig")},
    **{f"{name}_by_input": (name, "input") for name in (*PUBLISHED, "average")},
}


class ValidationSettings(Section):
    """`pipelines.validate_importance` of a study file."""

    problems: OneOrMore[Annotated[int, Field(ge=1, le=len(PROBLEMS))]] = Field(tuple(PROBLEMS), min_length=1)


@dataclass(frozen=True)
class SolvedProblem:
    """How good one problem's model is, and the shares that each method gives its inputs."""

    problem: int
    accuracy: tuple[float, float, float]  # on test rows: value, low and high
    auroc: float
    truth: np.ndarray  # (inputs,)
    shares: dict[str, np.ndarray]  # by variant: (1 + resamples, inputs)


@dataclass(frozen=True)
class Validation:
    """The solved problems, and the rows that they all share."""

    solved: list[SolvedProblem]
    rows: int
    test_rows: int
    images: str  # where they come from

    def among(self, problems: range) -> list[SolvedProblem]:
        return [result for result in self.solved if result.problem in problems]


def errors(solved: list[SolvedProblem], variant: str) -> np.ndarray:
    """Estimate less truth: (1 + resamples, problems, inputs)."""
    return np.stack([result.shares[variant] - result.truth for result in solved], 1)


def rmse(solved: list[SolvedProblem], variant: str) -> np.ndarray:
    """The root mean squared error of the shares, over all these problems and inputs: (1 + resamples,)."""
    return np.sqrt(np.square(errors(solved, variant)).mean((1, 2)))


def validate_importance(study: Study, work: Path, *, finished: Path | None = None) -> Validation:
    """Solve the study's problems side by side.

    Args:
        work: a folder for images and downloads.
        finished: a folder in which each solved problem is kept, so that it is not solved again after an interruption.

    Raises:
        InputError: if the study lacks one of the four inputs, or brings its own model.
    """
    problems = sorted(set(pipeline_settings(ValidationSettings, study, "validate_importance").problems))
    if set(study.inputs) != set(INPUTS) or study.model:
        raise InputError(f"The truth is that of a model trained on all four inputs: {', '.join(INPUTS)}.")
    drawn = draw(study, work)
    unlabelled = drawn.index(problems[0]).table.assign(label=0)  # so that all problems share one split
    splits = assign_splits(unlabelled, study.split, 0)

    folders = {number: finished / str(number) for number in problems} if finished else {}
    solved = {number: records.load(SolvedProblem, folder) for number, folder in folders.items() if folder.exists()}
    unsolved = [number for number in problems if number not in solved]
    if unsolved:
        parallel = Parallel(min(len(unsolved), cpu_count()), return_as="generator_unordered")
        results = parallel(delayed(solve)(drawn, number, splits, work) for number in unsolved)
        for result in progress(results, "Training", len(unsolved)):
            solved[result.problem] = result
            if folders:
                with atomic_write(folders[result.problem]) as partial:
                    records.save(result, partial)
    return Validation(
        solved=[solved[number] for number in problems],
        rows=len(splits),
        test_rows=int((splits == "test").sum()),
        images=drawn.origin,
    )


def solve(drawn: Draw, problem: int, splits: pd.Series, work: Path) -> SolvedProblem:
    """Train a model on one problem, and estimate its inputs' shares by every variant on the test rows."""
    study = drawn.study
    source_rows = drawn.index(problem)
    cohort = decoded_cohort(source_rows, work, splits)
    model = train(cohort, study)
    features = model.encode(cohort)
    head = model.head(features.sample("train").z, 0.5)
    test = features.sample("test")
    rows = head.rows(test.z, test.y)

    estimator = ShareEstimator(head, rows, study.audit.metric, tolerance=0.1, seed=study.seed)
    order = [head.layout.names.index(name) for name in INPUTS]
    shares = {name: estimator.shares(method, by)[:, order] for name, (method, by) in VARIANTS.items()}
    shares[IDEAL] = _ideal_shares(problem, drawn.rows.z[cohort.rows_of("test")], test.y, study.seed)

    logits = head.logits(rows.z)
    predictions = (logits[:, 0] >= 0).astype(np.int64)
    metrics = measure(logits, rows.labels, rows.patients, predictions)
    truth = np.array([source_rows.truth[name] for name in INPUTS])
    return SolvedProblem(problem, metrics["accuracy"].triple, metrics["auroc"].value, truth, shares)


def _ideal_shares(problem: int, teacher_z: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """The default method's shares for the true decision function, on teacher features (rows, inputs, features)."""
    rows, inputs, features = teacher_z.shape
    flat_z = teacher_z.reshape(rows, inputs * features)

    def decision_function(z: np.ndarray) -> np.ndarray:
        return PROBLEMS[problem].value(z.reshape(-1, inputs, features))

    head = FusionHead(decision_function, dict.fromkeys(INPUTS, int(features)), flat_z, output="logits")
    return ShareEstimator(head, head.rows(flat_z, y), seed=seed).shares(DEFAULT, "input")
