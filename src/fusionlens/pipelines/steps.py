"""`step`: a function as a node whose result is stored, and reused until its data, settings or code change."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

from fusionlens.datasets.step import Pending, origin_of
from fusionlens.errors import InputError
from fusionlens.storage.fingerprints import code_version, fingerprint, listing
from fusionlens.study import Study

# Tags for the Dask runner.
GPU = "gpu"  # goes to a worker with a GPU
SPREAD = "spread"  # its joblib calls are spread over the workers
LOCAL = "local"  # stays in the run's own process


def step(
    *,
    uses: Sequence[str] | None = None,
    code: Sequence[str] = (),
    watch: Callable[..., Iterable[Path]] | None = None,
    key: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Pending]]:
    """Wrap a node's function. Its one output must be a `StepDataset`, and its inputs are passed by position.

    Args:
        uses: the study's top-level settings that the result depends on; all of them by default.
        code: the subpackages or files that it depends on; all by default. Name them for costly steps, which then
            survive an upgrade of the rest.
        watch: takes the function's inputs, and gives the outside files and folders that it reads.
        key: takes the function's inputs, and gives the part of them that the result depends on, to stand in for their
            versions.

    The function may ask for the keyword arguments `work`, a folder that all its versions share, and `scratch`, a
    folder that outlives an interruption and is removed on success.
    """

    def wrap(function: Callable[..., Any]) -> Callable[..., Pending]:
        asked = inspect.signature(function).parameters

        @wraps(function)
        def node(*inputs: Any) -> Pending:
            def make(work: Path, scratch: Path) -> Any:
                folders = {name: path for name, path in (("work", work), ("scratch", scratch)) if name in asked}
                for folder in folders.values():
                    folder.mkdir(parents=True, exist_ok=True)
                return function(*inputs, **folders)

            version = fingerprint(
                inspect.getsource(function),
                code_version(*(("storage", "study", "section.py", "spelling.py", *code) if code else ())),
                key(*inputs) if key else [_identity(value, uses) for value in inputs],
                listing(watch(*inputs)) if watch else None,
            )
            return Pending(version, {} if key else _ancestors(inputs), make)

        return node

    return wrap


def _identity(value: Any, uses: Sequence[str] | None) -> Any:
    if isinstance(value, Study):
        return value.model_dump(mode="json", include=None if uses is None else set(uses))
    if origin := origin_of(value):
        return origin.version
    if value is None or isinstance(value, str | int | float | Path | list | dict):
        return value
    raise TypeError(f"A step's inputs are studies, parameters and stored results, not {type(value).__name__}.")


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
