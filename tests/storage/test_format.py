import dataclasses
import json
import typing
from pathlib import Path

from pydantic import BaseModel

from fusionlens.cohort import Cohort
from fusionlens.workflows.audited import Audited


def stored_fields(kind, place):
    """Every field below `kind` by its place, and whether a record must have it."""
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        parts = {f.name: (hints[f.name], f.default is f.default_factory) for f in dataclasses.fields(kind)}
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        parts = {name: (field.annotation, field.is_required()) for name, field in kind.model_fields.items()}
    else:
        return {key: value for part in typing.get_args(kind) for key, value in stored_fields(part, place).items()}
    found = {f"{place}.{name}": required for name, (_, required) in parts.items()}
    for name, (part, _) in parts.items():
        found |= stored_fields(part, f"{place}.{name}")
    return found


def test_cohorts_and_models_of_format_1_still_open():
    released = set(json.loads(Path(__file__).with_name("format_1.json").read_text()))
    now = stored_fields(Cohort, "cohort") | stored_fields(Audited, "audited")
    assert released - now.keys() == set(), "stored fields are gone: write a migration"
    old_parents = {place.rpartition(".")[0] for place in released}
    lacking = {place for place in now.keys() - released if now[place] and place.rpartition(".")[0] in old_parents}
    assert lacking == set(), "new fields need a default"
