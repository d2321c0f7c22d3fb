"""The kinds of input. Each is one file here, and one line in `KINDS`."""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from fusionlens.inputs.category import CategoryInput
from fusionlens.inputs.image import ImageInput
from fusionlens.inputs.kind import CellKind, FileKind, InputKind
from fusionlens.inputs.number import NumberInput

KINDS: list[type[InputKind]] = [
    NumberInput,
    CategoryInput,
    ImageInput,
]


def _as_kind(settings: Any, info: ValidationInfo) -> InputKind:
    """One input's settings from a study file, as the class of their `kind`."""
    if isinstance(settings, InputKind):
        return settings
    kinds = {get_args(kind.model_fields["kind"].annotation)[0]: kind for kind in KINDS}
    name = settings.get("kind") if isinstance(settings, Mapping) else None
    if not isinstance(name, str) or name not in kinds:
        raise ValueError(f"`kind` is {name!r}, but must be one of: {', '.join(kinds)}")
    if info.context == {"format": 1}:
        settings = kinds[name].from_format_1(dict(settings))
    return kinds[name].model_validate(settings)


Input = Annotated[InputKind, SerializeAsAny(), BeforeValidator(_as_kind)]


def cell_inputs(inputs: Mapping[str, InputKind]) -> dict[str, CellKind]:
    """The inputs whose values stand in the table's cells, in order."""
    return {name: spec for name, spec in inputs.items() if isinstance(spec, CellKind)}


def file_inputs(inputs: Mapping[str, InputKind]) -> dict[str, FileKind]:
    """The inputs whose values are files, in order."""
    return {name: spec for name, spec in inputs.items() if isinstance(spec, FileKind)}


__all__ = [
    "KINDS",
    "CategoryInput",
    "CellKind",
    "FileKind",
    "ImageInput",
    "Input",
    "InputKind",
    "NumberInput",
    "cell_inputs",
    "file_inputs",
]
