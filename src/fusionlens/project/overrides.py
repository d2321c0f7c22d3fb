"""The study settings among a run's parameters, and which of them a stored model can obey."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fusionlens.errors import InputError
from fusionlens.study import Study
from fusionlens.study.loading import amended
from fusionlens.study.schema import TRAINING_ONLY

KeyPath = tuple[str, ...]

STUDY_KEYS = tuple(key for key in Study.model_fields if key != "name")
RUN_KEYS = ("study", "new")


@dataclass(frozen=True)
class Overrides:
    """Nested settings to lay over a study: `standing` from the parameters files, then `typed` from --params."""

    standing: dict[str, Any] = field(default_factory=dict)
    typed: dict[str, Any] = field(default_factory=dict)

    def together(self) -> dict[str, Any]:
        return nested(flattened(self.standing) | flattened(self.typed))

    def for_other_patients(self, study: Study) -> dict[str, Any]:
        """The overrides that say how to read other patients for a model, which was made with `study`.

        Raises:
            InputError: if a typed override is of another kind, and differs from what the model was made with.
        """
        changes = {}
        for path, value in flattened(self.together()).items():
            if _says_how_to_read(path, study):
                changes[path] = value
        for path, value in flattened(self.typed).items():
            if path not in changes and path != ("source",) and not _agrees(study, nested({path: value})):
                raise InputError(
                    f"The stored model was not made with this `{'.'.join(path)}`, and is applied unchanged. For other "
                    "patients, you may change how `data` is read, `subgroups`, and an input's `column`, `path`, "
                    "`absent` or `copies`."
                )
        return nested(changes)


_WHERE_TO_READ = (
    "column",
    "path",
    "absent",
    "copies",
    "series",
    "phase",
    "table",
    "sheet",
    "using",
    "time",
    "date_order",
)  # of an input


def flattened(settings: Mapping[str, Any], above: KeyPath = ()) -> dict[KeyPath, Any]:
    """Each value of nested `settings`, by the keys that lead to it."""
    values: dict[KeyPath, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            values |= flattened(value, (*above, key))
        else:
            values[*above, key] = value
    return values


def nested(values: Mapping[KeyPath, Any]) -> dict[str, Any]:
    """The inverse of `flattened`. Where one path leads into another, the later wins."""
    settings: dict[str, Any] = {}
    for path, value in values.items():
        section = settings
        for key in path[:-1]:
            section[key] = dict(section[key]) if isinstance(section.get(key), dict) else {}
            section = section[key]
        section[path[-1]] = value
    return settings


def _says_how_to_read(path: KeyPath, study: Study) -> bool:
    match path:
        case ("subgroups",):
            return True
        case ("data", key, *_):
            return key not in TRAINING_ONLY
        case ("inputs", name, key, *_) if key in _WHERE_TO_READ:
            return name in study.inputs
    return False


def _agrees(study: Study, changes: Mapping[str, Any]) -> bool:
    try:
        return amended(study, changes) == study
    except InputError:
        return False
