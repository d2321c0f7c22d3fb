"""The `inputs` of a study file."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from fusionlens.section import Section


class _Input(Section):
    column: str | None = None  # in the user's table; the input's name by default


class NumberInput(_Input):
    """One number, or several that are obtained together."""

    kind: Literal["number"]
    columns: tuple[str, ...] = ()  # several numbers; the input is absent when all are empty
    unit: str = ""
    scaling: Literal["standard", "log", "rank"] = "standard"  # "rank" gives two columns a number
    mark_absent: bool = False  # add a column that tells the model when the input is absent

    def fields(self, name: str) -> list[str]:
        """The input's columns in a cohort's table."""
        return [f"{name}.{column}" for column in self.columns] or [name]


class CategoryInput(_Input):
    kind: Literal["category"]

    def fields(self, name: str) -> list[str]:
        return [name]


class ImageInput(_Input):
    kind: Literal["image"]
    path: str | None = None  # a template for the file's path, relative to the source folder
    size: int = Field(224, ge=8, le=1024)
    channels: Literal[1, 3] = 1
    encoder: str = "small_cnn"  # or a timm backbone, or "torchxrayvision:<weights>"
    pretrained: bool = True
    frozen: bool = False
    width: PositiveInt = 10

    def fields(self, name: str) -> list[str]:
        return [name]


Input = Annotated[NumberInput | CategoryInput | ImageInput, Field(discriminator="kind")]
