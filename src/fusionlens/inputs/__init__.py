"""The kinds of input. Each is one file here, and one line in `KINDS`."""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from fusionlens.inputs.category import CategoryInput
from fusionlens.inputs.embedding import EmbeddingInput
from fusionlens.inputs.image import ImageInput
from fusionlens.inputs.kind import CellKind, FileKind, InputKind
from fusionlens.inputs.number import NumberInput
from fusionlens.inputs.series import SeriesInput
from fusionlens.inputs.several_images import SeveralImagesInput
from fusionlens.inputs.text import TextInput
from fusionlens.inputs.timelines.timed import TimedKind
from fusionlens.inputs.volume import VolumeInput

KINDS: list[type[InputKind]] = [
    NumberInput,
    CategoryInput,
    ImageInput,
    SeveralImagesInput,
    VolumeInput,
    EmbeddingInput,
    TextInput,
    SeriesInput,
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
    """The inputs whose values go through an encoder, as files do, in order."""
    return {name: spec for name, spec in inputs.items() if isinstance(spec, FileKind)}


def table_inputs(inputs: Mapping[str, InputKind]) -> dict[str, InputKind]:
    """The inputs that need no file: `cell_inputs`, and those for an encoder whose values are `in_table`."""
    return {name: spec for name, spec in inputs.items() if not isinstance(spec, FileKind) or spec.in_table}


def path_inputs(inputs: Mapping[str, InputKind]) -> dict[str, FileKind]:
    """The inputs for which a source gives the paths of files."""
    return {name: spec for name, spec in file_inputs(inputs).items() if not spec.in_table}


def timed_inputs(inputs: Mapping[str, InputKind]) -> dict[str, TimedKind]:
    """The inputs whose readings stand in a long table of their own, in order."""
    return {name: spec for name, spec in inputs.items() if isinstance(spec, TimedKind)}


__all__ = [
    "KINDS",
    "CategoryInput",
    "CellKind",
    "EmbeddingInput",
    "FileKind",
    "ImageInput",
    "Input",
    "InputKind",
    "NumberInput",
    "SeriesInput",
    "TextInput",
    "TimedKind",
    "cell_inputs",
    "file_inputs",
    "path_inputs",
    "table_inputs",
    "timed_inputs",
]
