"""The `window` of an image input: which values are to be black and white."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, FiniteFloat

from fusionlens.section import Section


class Window(Section):
    """A range of values, as radiologists give it."""

    centre: FiniteFloat = Field(validation_alias=AliasChoices("centre", "center", "level"))
    width: FiniteFloat = Field(gt=0)

    @property
    def limits(self) -> tuple[float, float]:
        return self.centre - self.width / 2, self.centre + self.width / 2


CT_WINDOWS = {  # in Hounsfield units
    "brain": Window(centre=40, width=80),
    "soft_tissue": Window(centre=40, width=400),
    "liver": Window(centre=60, width=160),
    "lung": Window(centre=-600, width=1500),
    "bone": Window(centre=400, width=1800),
}


def window_check(*names: str) -> BeforeValidator:
    """Takes a `Window` or one of `names`. Two bare numbers could be a centre and a width, or two ends."""

    def checked(setting: Any) -> Any:
        if isinstance(setting, dict):
            return Window.model_validate(setting)
        if not isinstance(setting, Window) and setting not in names:
            raise ValueError(f"must be as in {{centre: 40, width: 400}}, or one of: {', '.join(names)}")
        return setting

    return BeforeValidator(checked)


WindowSetting = Annotated[
    Literal["auto", "file", "range", "brain", "soft_tissue", "liver", "lung", "bone"] | Window,
    window_check("auto", "file", "range", *CT_WINDOWS),
]


def chosen_window(setting: WindowSetting) -> Window | None:
    """The one window that `setting` gives all files; None if it leaves that to each file."""
    return setting if isinstance(setting, Window) else CT_WINDOWS.get(setting)
