"""The maps of a study's model, for chosen rows of a cohort."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.attribution import shapley
from fusionlens.cohort import Cohort
from fusionlens.heat_maps.branches import BranchImage, picture_inputs
from fusionlens.heat_maps.colours import LEAST_SCALE
from fusionlens.heat_maps.effects import Effects, directions
from fusionlens.heat_maps.first_pass import FirstPass
from fusionlens.heat_maps.grids import shrunk
from fusionlens.heat_maps.layers import NoLayerError
from fusionlens.heat_maps.results import COARSE_SIDE, HeatMaps
from fusionlens.heat_maps.split_image import SplitImage
from fusionlens.heat_maps.taps import Evidence
from fusionlens.inputs import FileKind
from fusionlens.inputs.file_groups import per_file
from fusionlens.inputs.thumbnails import pictures_at
from fusionlens.models import EncodedCohort, FittedModel, Model
from fusionlens.models.adopted import AdoptedModel
from fusionlens.progress import progress


@dataclass(frozen=True)
class CohortMaps:
    """Patient data: the maps of each image input that allows them.

    Attributes:
        note: why the others have none; empty if there are no others.
    """

    by_input: dict[str, HeatMaps]
    note: str = ""

    @property
    def scale(self) -> float:
        """The density that gets full colour, for all inputs alike."""
        return max((maps.scale for maps in self.by_input.values()), default=LEAST_SCALE)


def cohort_maps(
    model: Model,
    head: Any,
    cohort: Cohort,
    encoded: EncodedCohort,
    rows: np.ndarray,
    *,
    side: int | None = None,
    contributions: pd.DataFrame | None = None,
    inputs: Collection[str] | None = None,
    first_pass: FirstPass | None = None,
) -> CohortMaps:
    """The maps of the rows at these positions. They cover the stored picture, and are zero where it is absent.

    Args:
        head: the model's own.
        encoded: all of `cohort`, as `model` encodes it.
        side: the most pixels a side that a map may have.
        contributions: what the maps must add up to, with a row for each of `rows` and a column an input. By default,
            what `shapley` gives.
        inputs: the images to map; all by default.
        first_pass: what was kept when `cohort` was encoded. It spares a pooled, frozen encoder a second pass.
    """
    pictures = {name: spec for name, spec in picture_inputs(model).items() if inputs is None or name in inputs}
    if not pictures or not len(rows):
        return CohortMaps({})
    chosen = cohort.with_inputs(model.inputs).take(rows)
    missing = encoded.missing[rows]
    z = head.rows(encoded.features[rows], missing=missing).z
    first_pass = first_pass or FirstPass()
    if contributions is None:
        contributions = shapley(head, z, missing=missing).values

    by_input, notes = {}, []
    for name, spec in pictures.items():
        if spec.no_heat_map:
            notes.append(f"There is no heat map of {name}, as {spec.no_heat_map}.")
            continue
        shape = min(spec.shape[-2], side or spec.shape[-2]), min(spec.shape[-1], side or spec.shape[-1])
        present = np.flatnonzero(~missing[:, list(model.inputs).index(name)])
        evidence = np.zeros((len(rows), *shape), np.float32)
        try:
            for batch, part in _evidence(model, head, name, chosen.take(present), z[present], first_pass):
                evidence[present[batch]] = part.spread(len(present[batch]), shape)
        except NoLayerError as reason:
            notes.append(f"There is no heat map of {name}, as {reason}.")
            continue
        effects = Effects.of(head, z, name, contributions[name].to_numpy())
        maps = effects.maps(evidence)
        maps[np.setdiff1d(np.arange(len(rows)), present)] = 0
        by_input[name] = HeatMaps(maps, effects.explained, name, _small_pictures(chosen, name, spec))
    return CohortMaps(by_input, " ".join(notes))


def _small_pictures(cohort: Cohort, name: str, spec: FileKind) -> np.ndarray:
    """Each row's picture in grey from 0 to 1, and black where it is absent."""
    blank = shrunk(np.zeros((1, *spec.shape[-2:]), np.float32), COARSE_SIDE)[0]
    pictures = pictures_at(spec, cohort.pixels[name], cohort.table[name].to_numpy(np.int64), COARSE_SIDE)
    return np.stack(
        [
            blank
            if pixels is None
            else shrunk(pixels.mean(0, keepdims=True) / np.iinfo(pixels.dtype).max, COARSE_SIDE)[0]
            for pixels in pictures
        ]
    )


def _evidence(
    model: Model, head: Any, name: str, cohort: Cohort, z: np.ndarray, first_pass: FirstPass
) -> Iterator[tuple[slice, Evidence]]:
    """Runs of the cohort's rows, which all have image `name` and are the checked rows `z`, each with its evidence."""
    if not isinstance(model, FittedModel | AdoptedModel):
        raise NoLayerError("only a PyTorch model shows its layers and gradients")
    if not len(cohort):
        return
    if isinstance(model, AdoptedModel):
        yield from _of_module(model, head, name, cohort, z)
        return
    files = cohort.table[name].to_numpy(np.int64)
    worth = directions(head, z, name)
    if name in first_pass.by_column:
        yield (
            slice(None),
            first_pass.by_column[name].along(worth, first_pass.place, per_file(cohort.pixels[name]), files),
        )
        return
    image = BranchImage(model, name)
    size = image.spec.batch_size(model.device)
    for start in progress(range(0, len(files), size), f"Mapping {name}"):
        batch = slice(start, start + size)
        yield batch, image.evidence(per_file(cohort.pixels[name])[files[batch]], worth[batch])


def _of_module(
    model: AdoptedModel, head: Any, name: str, cohort: Cohort, z: np.ndarray
) -> Iterator[tuple[slice, Evidence]]:
    image = None
    start = 0
    encoder, calls = model.passes(cohort)
    for call in calls:
        arguments = encoder.arguments(call)
        image = image or SplitImage(encoder, head, name, arguments)
        batch = slice(start, start + len(arguments))
        yield batch, image.by_gradient(arguments, z[batch])[0]
        start = batch.stop
