"""The submodules at which a model could be cut."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fusionlens.head.splitting.arguments import Arguments, Feeding
from fusionlens.head.splitting.cut import At, Read, by_source, in_runs, recording_of
from fusionlens.head.splitting.recording import Node

_MOST_NAMED = 3


@dataclass(frozen=True)
class Survey:
    """Where one pass shows that a model can be cut.

    Attributes:
        entrances: the submodules, in the order of their first runs, that receive all the inputs, still apart.
        ends: for each input, the submodule whose output meets another input; None if that is no submodule's output.
    """

    entrances: list[str]
    ends: dict[str, str | None]

    @classmethod
    def of(cls, model: nn.Module, batch: Arguments, feeding: Feeding, read: Read) -> "Survey":
        batch = batch.placed(model)
        recording = recording_of(batch, feeding)
        names = {part: name for name, part in model.named_modules() if not isinstance(part, torch.jit.ScriptModule)}
        del names[model]
        received: dict[str, list[Node]] = {}
        returned: dict[str, list[Node]] = {}

        def note_arguments(module: nn.Module, args: Any, kwargs: Any) -> None:
            received.setdefault(names[module], recording.nodes_in((args, kwargs)))

        def note_output(module: nn.Module, args: Any, output: Any) -> None:
            returned.setdefault(names[module], recording.nodes_in(output))

        with ExitStack() as hooks, recording:
            for module in names:
                hooks.enter_context(module.register_forward_pre_hook(note_arguments, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(note_output))
            output = read(batch.run(model), len(batch))
        node = recording.node(output)
        sources = node.sources if node else frozenset()
        used = recording.ancestors(output)

        def takes_all(nodes: list[Node]) -> bool:
            nodes = in_runs([node for node in nodes if node in used])
            if set(by_source(nodes)) != sources or not all(len(batch) in node.shape for node in nodes):
                return False
            return all(node.step or node in nodes for node in recording.ancestors(output, until=nodes))

        ends: dict[str, str | None] = {}
        for name in (name for name in feeding.inputs(list(batch.tensors)) if name in sources):
            meetings = {node for node in recording.meetings if node in used and name in node.sources}
            last = [module for module, nodes in returned.items() if meetings and used.intersection(nodes) == meetings]
            ends[name] = last[-1] if last else None
        return cls([name for name, nodes in received.items() if takes_all(nodes)], ends)

    @property
    def places(self) -> list[At]:
        """The likeliest values for `at`."""
        return [*self.entrances[:_MOST_NAMED], *([self.ends] if any(self.ends.values()) else [])]
