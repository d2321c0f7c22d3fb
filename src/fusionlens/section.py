"""The base of every part of a study file."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

# Absolute, so that workers in other folders find it. A relative path starts from where the command is run.
Location = Annotated[Path, BeforeValidator(lambda path: Path(str(path)).expanduser().resolve())]


class Section(BaseModel):
    """A misspelt key is an error, never a setting that is silently ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
