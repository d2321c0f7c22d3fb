"""The additive model: a penalised straight term for each input, and bends where the training rows show them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fusionlens.models.default import logistic
from fusionlens.models.default.bends import Bend, find_bends
from fusionlens.models.default.components import Components, Reader
from fusionlens.models.default.logistic import Group, Problem

LIKENESS = 0.3
ABSENCE = 0.0
_COMPONENTS = (256, 1024)  # of one input, in a small cohort and in a large one
_ROWS_A_COMPONENT = 16
_MOST_COMPONENTS = 2048  # of all inputs together


@dataclass(frozen=True)
class Values:
    """One input's features in the training rows: its table columns, or a frozen encoder's standardised output."""

    read: Reader
    positions: np.ndarray  # for each training row, what to ask `read` for; -1 if it lacks the image
    width: int
    is_image: bool


@dataclass(frozen=True)
class Term:
    """One input's straight part of the logits: `(features - components.mean) @ components.axes @ weights`."""

    components: Components
    weights: np.ndarray  # (components, outputs)
    scores: np.ndarray  # the training rows on the components
    held_out: np.ndarray  # each training row's part, from the fit that left out its fold: (rows, outputs)
    freedom: float  # the effective number of its weights


@dataclass(frozen=True)
class Additive:
    intercept: np.ndarray  # (outputs,)
    terms: dict[str, Term]
    bends: list[tuple[Bend, np.ndarray]]  # each with the weights of its ramps
    held_out: np.ndarray  # each training row's logits, from the fit that left out its fold


def fit_additive(
    inputs: Mapping[str, Values],
    table: np.ndarray,
    labels: np.ndarray,
    patients: np.ndarray,
    folds: np.ndarray,
    outputs: int,
) -> Additive:
    """Fit the training rows.

    Args:
        table: the columns that may bend, (rows, columns).
        patients: a code from 0 for each row.
        folds: each row's fold, for the held-out logits.
        outputs: 1 for two classes, else the number of classes.
    """
    most = _most_components([values.width for values in inputs.values()], len(labels))
    components = {
        name: Components.fit(values.read, values.positions[values.positions >= 0], most)
        for name, values in inputs.items()
    }
    blocks = [components[name].scores(values.read, values.positions) for name, values in inputs.items()]
    families = [f"image {name}" if values.is_image else "table" for name, values in inputs.items()]
    row_weights = 1 / (1 + LIKENESS * (np.bincount(patients)[patients] - 1))
    problem = Problem(np.hstack([np.ones((len(labels), 1), np.float32), *blocks]), labels, row_weights, outputs)
    widths = [block.shape[1] for block in blocks]
    del blocks
    fit = logistic.fit_by_evidence(problem, _groups(widths, families))

    risks = logistic.probabilities(problem.logits(fit.weights))
    bends = find_bends(table, patients, risks, logistic.targets(labels, outputs))
    ramps = [bend.ramps(table).astype(np.float32) for bend in bends]
    ramp_means = [block.mean(0) for block in ramps]
    if bends:
        centred = [block - mean for block, mean in zip(ramps, ramp_means, strict=True)]
        problem = replace(problem, design=np.hstack([problem.design, *centred]))
        widths += [block.shape[1] for block in ramps]
        fit = logistic.fit_by_evidence(problem, _groups(widths, families + ["bends"] * len(bends)))

    fold_weights = [logistic.refit(problem.without(folds == fold), fit).weights for fold in range(folds.max() + 1)]

    def held_out(columns: slice) -> np.ndarray:
        logits = np.empty((len(labels), outputs))
        for fold, weights in enumerate(fold_weights):
            logits[folds == fold] = problem.design[folds == fold, columns] @ weights[columns].astype(np.float32)
        return logits

    slices = _slices(widths)
    freedom = fit.freedom
    terms = {
        name: Term(components[name], fit.weights[at], problem.design[:, at], held_out(at), float(freedom[at].sum()))
        for name, at in zip(inputs, slices[: len(inputs)], strict=True)
    }
    ramp_weights = [fit.weights[at] for at in slices[len(inputs) :]]
    intercept = fit.weights[0] - sum(mean @ weights for mean, weights in zip(ramp_means, ramp_weights, strict=True))
    return Additive(intercept, terms, list(zip(bends, ramp_weights, strict=True)), held_out(slice(None)))


def _most_components(widths: list[int], rows: int) -> int:
    """How many components each input may have. A small cohort cannot support the faint ones, so it loses nothing."""
    most = int(np.clip(rows // _ROWS_A_COMPONENT, *_COMPONENTS))
    while np.minimum(widths, most).sum() > _MOST_COMPONENTS:
        most -= 1
    return most


def _slices(widths: list[int]) -> list[slice]:
    """Where blocks of these widths lie in a design, after its column of ones."""
    ends = 1 + np.cumsum(widths)
    return [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]


def _groups(widths: list[int], families: list[str]) -> list[Group]:
    groups = map(Group, _slices(widths), families)
    return [group for group in groups if group.columns.stop > group.columns.start]
