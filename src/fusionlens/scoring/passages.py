"""The passages of patients' notes, such as sentences, with what each adds to the prediction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from fusionlens.cohort import Cohort
from fusionlens.heat_maps.effects import directions
from fusionlens.heat_maps.first_pass import FirstPass
from fusionlens.inputs import file_inputs
from fusionlens.inputs.file_groups import per_file
from fusionlens.models import EncodedCohort, FittedModel, Model
from fusionlens.models.frozen import frozen_network
from fusionlens.models.network import ImageBranch

GAP = "[…]"
_MOST_SHOWN = 40  # passages of one value
_MOST_MARKED = 4
_LEAST_EFFECT = 0.15  # in log-odds
_LEAST_SHARE = 0.3  # of the largest effect in the same value


def marked_passages(
    model: Model,
    head: Any,
    cohort: Cohort,
    encoded: EncodedCohort,
    rows: np.ndarray,
    explained: np.ndarray,
    first_pass: FirstPass | None = None,
) -> pd.DataFrame:
    """Patient data: the passages of the rows at the positions `rows`, in order. A long value is shortened.

    Args:
        explained: the positions of the rows that get marks. A model that was trained elsewhere gives none.

    Returns:
        The columns `row`, `input`, `text`, and `mark`: 1 if the passage clearly raises the risk, -1 if it lowers it.
    """
    lines = []
    for name, spec in file_inputs(model.inputs).items():
        if not spec.has_passages:
            continue
        positions = cohort.table[name].to_numpy(np.int64)
        values = per_file(cohort.pixels[name])
        passages = {row: spec.passages(values[positions[row]]) for row in rows if positions[row] >= 0}
        effects = {}
        if isinstance(model, FittedModel) and (chosen := [row for row in explained if row in passages]):
            encoder = (first_pass or FirstPass()).encoders.get(name)
            encoder = encoder or frozen_network(spec, model.frozen_weights[name]).to(model.device)
            branch = model.network.image_branches[list(file_inputs(model.inputs)).index(name)]
            worth = directions(head, head.rows(encoded.z[chosen], missing=encoded.missing[chosen]).z, name)
            for row, direction in zip(chosen, worth.float().to(model.device), strict=True):
                effects[row] = _effects(spec.passage_features(passages[row], encoder), branch, direction)
        for row, texts in passages.items():
            lines += [(row, name, *shown) for shown in _shown(texts, effects.get(row, np.zeros(len(texts))))]
    return pd.DataFrame(lines, columns=["row", "input", "text", "mark"])


@torch.inference_mode()
def _effects(by_passage: np.ndarray, branch: ImageBranch, direction: torch.Tensor) -> np.ndarray:
    """Each passage's part of the log-odds, beside an average value's. A unit of a fusion column is worth `direction`.

    A feature's part goes to the passages that set it, in equal shares. Leaving one passage out at a time would miss a
    finding that is stated twice. A feature that is zero throughout, as of a word that is absent, belongs to none.
    """
    features = by_passage.max(0)
    spreads = (branch.norm.get_buffer("running_var") + branch.norm.eps).sqrt()
    weights = (direction / spreads) @ branch.dense.weight
    parts = weights * branch.backbone(torch.from_numpy(features).to(direction.device))
    sets_it = (by_passage == features) & (features != 0)
    return sets_it @ (parts.cpu().numpy() / np.maximum(sets_it.sum(0), 1))


def _shown(texts: list[str], effects: np.ndarray) -> Iterator[tuple[str, int]]:
    """The passages with the largest effects, each with its mark, and `GAP` for each run of the others.

    >>> list(_shown(["Cough.", "Effusion.", "No mass."], np.array([0.1, 2, -1])))
    [('Cough.', 0), ('Effusion.', 1), ('No mass.', -1)]
    """
    sizes = np.abs(effects)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    is_marked = (ranks < _MOST_MARKED) & (sizes >= max(_LEAST_EFFECT, _LEAST_SHARE * sizes.max()))
    for place, text in enumerate(texts):
        if ranks[place] < _MOST_SHOWN:
            yield text, int(np.sign(effects[place]) * is_marked[place])
        elif place == 0 or ranks[place - 1] < _MOST_SHOWN:
            yield GAP, 0
