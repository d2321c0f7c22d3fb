"""Find a study file, read it and check it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from fusionlens.errors import InputError
from fusionlens.study.schema import Study

M = TypeVar("M", bound=BaseModel)

_PACKAGE = Path(__file__).parents[1]
# A wheel holds `conf/base` inside the package; a checkout has it beside `src/`.
SHIPPED_CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def load_study(name: str, overrides: Mapping[str, Any] | None = None, *, folders: Sequence[Path] = ()) -> Study:
    """The study `name` from the first of `folders` that has it, else a shipped one, with `overrides` laid over it."""
    search = [*folders, SHIPPED_CONF / "base" / "studies"]
    files = {file.stem: file for folder in reversed(search) for file in sorted(folder.glob("*.y*ml"))}
    if name not in files:
        raise InputError(f"Unknown study {name!r}. The studies are: {', '.join(sorted(files))}.")
    try:
        settings = yaml.safe_load(files[name].read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{files[name]} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{files[name]} must hold settings such as `data:` and `inputs:`.")
    return checked(Study, {**_merged(settings, overrides or {}), "name": name}, str(files[name]))


def checked(schema: type[M], settings: Mapping[str, Any], where: str) -> M:
    """`settings` as a `schema`, or an error that names each wrong key."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: "
            + ("no such setting" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        ]
        raise InputError(f"Wrong settings in {where}: {'; '.join(faults)}.") from error


def source_settings(schema: type[M], study: Study) -> M:
    """The keys of the study's `data`, as its source understands them."""
    return checked(schema, study.data.model_extra or {}, f"`data` of study {study.name!r}")


def pipeline_settings(schema: type[M], study: Study, pipeline: str) -> M:
    return checked(schema, study.pipelines.get(pipeline, {}), f"`pipelines.{pipeline}` of study {study.name!r}")


def amended(study: Study, changes: Mapping[str, Any]) -> Study:
    """A copy of `study` with nested `changes` laid over it. A change to None removes the key."""
    return checked(Study, _merged(study.model_dump(), changes), f"study {study.name!r}")


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = _merged(merged[key], value)
        else:
            merged[key] = value
    return merged
