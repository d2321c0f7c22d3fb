"""The maps of a split model, for the batches of a loader."""

import logging
from collections import deque
from collections.abc import Iterable
from itertools import chain

import numpy as np

from fusionlens.attribution import shapley
from fusionlens.errors import InputError
from fusionlens.head import FusionHead, WideHead
from fusionlens.head.outputs import labels_for
from fusionlens.head.rows import as_array
from fusionlens.head.splitting.arguments import Arguments, first_calls
from fusionlens.head.splitting.batches import Call
from fusionlens.head.splitting.encoder import Encoder
from fusionlens.heat_maps.effects import Effects
from fusionlens.heat_maps.grids import shrunk
from fusionlens.heat_maps.layers import NoLayerError
from fusionlens.heat_maps.results import COARSE_SIDE, HeatMaps
from fusionlens.heat_maps.split_image import SplitImage
from fusionlens.heat_maps.taps import Evidence

log = logging.getLogger(__name__)


def split_maps(
    encoder: Encoder, head: FusionHead | WideHead, calls: Iterable[Call], name: str, target: int | None
) -> HeatMaps:
    """The maps of input `name`, as `SplitModel.heat_maps` describes them."""
    calls = iter(calls)
    first = first_calls(calls)
    image = SplitImage(encoder, head, name, Arguments.first_of(encoder.model, first, encoder.feeding))
    parts: deque[tuple[Evidence, Effects]] = deque()  # coarse, so that the maps themselves are held only once
    pictures, labels = [], []
    occludes = False
    for call in chain(first, calls):
        batch = encoder.arguments(call)
        if (shape := tuple(image.planes(batch).shape[2:])) != image.shape:
            raise InputError(f"{name!r} comes in two sizes, {image.shape} and {shape}. Ask for each size's maps apart.")
        if not occludes:
            try:
                evidence, z = image.by_gradient(batch)
            except NoLayerError as reason:
                image.checked_rows(batch)  # raises the model's own error, if that was the cause
                log.warning("The maps of %r are made by hiding squares, which is slow, as %s.", name, reason)
                occludes = True
        if occludes:
            evidence, z = image.by_occlusion(batch), image.checked_rows(batch)
        parts.append((evidence, Effects.of(head, z, name, shapley(head, z).values[name].to_numpy())))
        pictures.append(shrunk(image.planes(batch).float().mean(1), COARSE_SIDE))
        if call.y is not None:
            labels.append(np.atleast_1d(as_array(call.y)))

    explained = np.concatenate([effects.explained for _, effects in parts])
    maps = np.empty((len(explained), *image.shape), np.float32)
    start = 0
    while parts:
        evidence, effects = parts.popleft()
        rows = len(effects.explained)
        maps[start : start + rows] = effects.maps(evidence.spread(rows, image.shape))
        start += rows
    y = labels_for(np.concatenate(labels), target).ravel() if labels else None
    return HeatMaps(maps, explained, name, np.concatenate(pictures), y)
