"""Which of a module's parameters the influence is taken over."""

from collections import deque
from typing import Literal

import torch

from fusionlens.errors import InputError

MAX_PARAMETERS = 16_000  # the matrix to be solved then takes 1 GB in single precision, 2 GB in double

LastLayers = int | Literal["auto"] | None


def layers_behind(output: torch.Tensor, parameters: dict[str, torch.Tensor]) -> list[list[str]]:
    """The names of the parameters that `output` depends on, by layer, the layer nearest the output first.

    The order comes from the autograd graph, as a module may define its layers in any order.
    """
    names = {id(value): name for name, value in parameters.items()}
    layers: dict[str, list[str]] = {}
    queue, seen = deque([output.grad_fn]), set()
    while queue:
        node = queue.popleft()
        if node is None or node in seen:
            continue
        seen.add(node)
        if name := names.get(id(getattr(node, "variable", None))):
            layers.setdefault(name.rpartition(".")[0], []).append(name)
        queue.extend(following for following, _ in node.next_functions)
    return list(layers.values())


def choose_parameters(output: torch.Tensor, parameters: dict[str, torch.Tensor], last_layers: LastLayers) -> list[str]:
    """The parameters of the last layers (None: all; "auto": as many as fit), or a refusal that says how many fit."""
    if last_layers not in (None, "auto") and (not isinstance(last_layers, int) or last_layers < 1):
        raise InputError('`last_layers` must be a whole number of at least 1, or "auto".')
    layers = layers_behind(output, parameters)
    if not layers:
        raise InputError("Influence needs a model whose output depends differentiably on trainable parameters.")
    totals = torch.tensor([sum(parameters[name].numel() for name in layer) for layer in layers]).cumsum(0).tolist()
    fitting = sum(total <= MAX_PARAMETERS for total in totals)
    count = max(fitting, 1) if last_layers == "auto" else min(last_layers or len(layers), len(layers))
    if count > fitting:
        offer = (
            f"Pass last_layers={fitting} to use the last {fitting} of its {len(layers)} layers "
            f"({totals[fitting - 1]:,} parameters) and hold the rest fixed."
            if fitting
            else f"Even its last layer has {totals[0]:,}, so `last_layers` cannot help."
        )
        raise InputError(
            f"The exact solve would cover {totals[count - 1]:,} parameters; the limit is {MAX_PARAMETERS:,}. {offer}"
        )
    chosen = {name for layer in layers[:count] for name in layer}
    return [name for name in parameters if name in chosen]
