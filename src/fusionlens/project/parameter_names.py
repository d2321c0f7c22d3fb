"""Refuse a parameter that a run would accept and ignore."""

from difflib import get_close_matches
from typing import Any

from kedro.framework.project import pipelines

from fusionlens.errors import InputError
from fusionlens.project.config import ConfigLoader
from fusionlens.project.overrides import RUN_KEYS, STUDY_KEYS


def check_parameter_names(loader: ConfigLoader, pipeline_inputs: set[str]) -> None:
    """Refuse a parameter that would be ignored, in a run that takes `pipeline_inputs`.

    That is one which looks like a misspelt key of a study, or was typed for this run and is of use to no node.
    """
    if loader.typed.get("new") is not None and not _is_taken("new", pipeline_inputs):
        raise InputError("This pipeline takes no `new` patients. Add --pipeline=score or --pipeline=evaluate.")
    known = [*STUDY_KEYS, *RUN_KEYS]
    for key in (*loader.standing, *loader.typed):
        if key in known or key.startswith("_"):
            continue
        meant = get_close_matches(key.partition(".")[0].lower(), known, n=1, cutoff=0.75)
        if key in loader.standing and "." not in key and not _could_be_a_section(loader.standing[key], meant):
            meant = []
        is_ordinary = key in loader.standing or "parameters" in pipeline_inputs
        if (meant or not is_ordinary) and not _is_used(loader, key):
            advice = f" Did you mean `{meant[0]}`?" if meant else ""
            raise InputError(f"{key}: no such setting of a study, and no node takes such a parameter.{advice}")


def _is_used(loader: ConfigLoader, key: str) -> bool:
    """Whether a node of any pipeline, or an interpolation in any file, takes this parameter."""
    if any(_is_taken(key, pipeline.inputs()) for pipeline in pipelines.values()):
        return True
    texts = [file.read_text("utf-8") for folder in (loader.base, loader.overlay) for file in folder.rglob("*.y*ml")]
    return any(f"runtime_params:{key}" in text or f"${{{key}" in text for text in texts)


def _could_be_a_section(value: Any, meant: list[str]) -> bool:
    """Whether a parameter of a file has the form of the study's setting that its name resembles.

    So `trainig: {patience: 3}` is a misspelling, and `train: 1` a parameter like any other.
    """
    if not meant:
        return False
    is_section = meant[0] not in ("title", "source", "seed", "subgroups", *RUN_KEYS)
    return isinstance(value, dict) == is_section


def _is_taken(key: str, inputs: set[str]) -> bool:
    return any(name == f"params:{key}" or name.startswith(f"params:{key}.") for name in inputs)
