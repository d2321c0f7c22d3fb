"""`step`: a node whose result is stored, and reused until its data, settings or code change.

Kedro tells a node's function nothing of its datasets. So `StepHooks` notes them in `RUNNING_NODE` before each node.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Any

from kedro.pipeline import Node

from fusionlens.errors import InputError
from fusionlens.project.datasets.step import Origin, StepDataset, StoredDataset, content_digest
from fusionlens.project.imports import imported_files
from fusionlens.storage.atomic import temporary_folder
from fusionlens.storage.fingerprints import code_version, fingerprint, installed_decoders, listing
from fusionlens.study import Study

# Tags for the Dask runner.
GPU = "gpu"  # goes to a worker with a GPU
SPREAD = "spread"  # its joblib calls are spread over the workers

_FOLDERS = ("work", "scratch")


@dataclass(frozen=True)
class RunningNode:
    """A node, its inputs that came from storage, and its output if that is one `StepDataset`."""

    node: Node
    stored_inputs: list[tuple[Any, StoredDataset]]
    output: StepDataset | None

    def dataset_of(self, value: Any) -> StoredDataset | None:
        """The dataset that gave this very object. A copy, or what a hook put in its place, has none."""
        return next((dataset for loaded, dataset in self.stored_inputs if loaded is value), None)


RUNNING_NODE: ContextVar[RunningNode | None] = ContextVar("running_node", default=None)
# A runner may set this to a function that takes the running node, the step and its arguments, and calls it elsewhere.
DELEGATE: ContextVar[Callable[..., None] | None] = ContextVar("delegate", default=None)


def origin_of(value: Any) -> Origin | None:
    """Where an input of the running node is stored; None if it did not come from storage."""
    running = RUNNING_NODE.get()
    dataset = running.dataset_of(value) if running else None
    return dataset.origin() if dataset else None


def step(
    *,
    uses: Sequence[str] | None = None,
    costly: bool = False,
    watch: Callable[..., Iterable[Path]] | None = None,
    key: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let a node reuse its stored result while its inputs and code are unchanged.

    The result is stored if the node's one output is a `StepDataset`. With any other output, and outside a run, the
    function is simply called. Three names of its parameters are special:

    - `work` is given a folder that all the step's versions share;
    - `scratch` is given a folder that outlives an interruption, and is removed on success;
    - `after` takes an input that only holds the node back, and has no say in the result.

    Args:
        uses: the study's top-level settings that the result depends on; all of them by default.
        costly: depend only on the code that the function imports, so that the result outlives a change to the rest.
        watch: takes the function's inputs, and gives the outside files and folders that it reads.
        key: takes the function's inputs, and gives the part of them that the result depends on, in place of them all.

    Returns:
        A decorator for the node's function.

    Raises:
        InputError: from the node, if its stored inputs rest on different versions of an earlier step.

    >>> @step()
    ... def double(numbers):
    ...     return [2 * number for number in numbers]
    >>> double([1, 2])
    [2, 4]
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)
        folder_names = [name for name in _FOLDERS if name in signature.parameters]
        inputs = [parameter for name, parameter in signature.parameters.items() if name not in _FOLDERS]
        signature = signature.replace(parameters=inputs)

        @wraps(function)
        def node_function(*arguments: Any, **keywords: Any) -> Any:
            running = RUNNING_NODE.get()
            if running is None or running.output is None or not _calls(running.node, node_function):
                return function(*arguments, **keywords, **{name: temporary_folder() for name in folder_names})
            if delegate := DELEGATE.get():
                delegate(running, node_function, arguments, keywords)
                return running.output.result()

            call = signature.bind(*arguments, **keywords)
            call.apply_defaults()
            values = _input_values(call)
            version = fingerprint(
                _code(function, costly),
                key(*call.args, **call.kwargs) if key else {name: _identity(value, uses) for name, value in values},
                listing(watch(*call.args, **call.kwargs)) if watch else None,
                installed_decoders() if watch else None,  # a file that was set aside may be readable now
            )

            def make(folders: dict[str, Path]) -> Any:
                for name in folder_names:
                    folders[name].mkdir(parents=True, exist_ok=True)
                return function(*arguments, **keywords, **{name: folders[name] for name in folder_names})

            running.output.store(version, {} if key else _ancestors(value for _, value in values), make)
            return running.output.result()

        node_function.__signature__ = signature  # type: ignore[attr-defined]
        return node_function

    return decorate


def _calls(node: Node, function: Callable[..., Any]) -> bool:
    """Whether `function` is the node's own, and not a helper that the node calls."""
    own = node.func
    while isinstance(own, partial):
        own = own.func
    return inspect.unwrap(own, stop=lambda wrapped: wrapped is function) is function


def _input_values(call: inspect.BoundArguments) -> list[tuple[str, Any]]:
    """Each input with its name, those under `*args` and `**kwargs` one by one."""
    values: list[tuple[str, Any]] = []
    for name, value in call.arguments.items():
        kind = call.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            values += [(f"{name}[{place}]", item) for place, item in enumerate(value)]
        elif kind is inspect.Parameter.VAR_KEYWORD:
            values += sorted(value.items())
        elif name != "after":
            values.append((name, value))
    return values


def _code(function: Callable[..., Any], costly: bool) -> list[str]:
    parts = [inspect.getsource(function), code_version(*imported_files(function)) if costly else code_version()]
    if not function.__module__.startswith("fusionlens."):
        parts.append(Path(inspect.getfile(function)).read_text(encoding="utf-8"))
    return parts


def _identity(value: Any, uses: Sequence[str] | None) -> Any:
    if isinstance(value, Study):
        return value.model_dump(mode="json", include=None if uses is None else set(uses))
    origin = origin_of(value)
    return origin.version if origin else content_digest(value)


def _ancestors(inputs: Iterable[Any]) -> dict[str, str]:
    """A run that starts in the middle could otherwise join the results of different models."""
    ancestors: dict[str, str] = {}
    for origin in filter(None, map(origin_of, inputs)):
        for name, version in origin.lineage.items():
            if ancestors.setdefault(name, version) != version:
                raise InputError(
                    f"The stored results rest on different versions of the {name}. Run the whole pipeline."
                )
    return ancestors
