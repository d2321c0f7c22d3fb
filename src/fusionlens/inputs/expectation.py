"""How a user's own model expects one input: an entry of `model.preprocessing` in a study file."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, PositiveFloat

from fusionlens.section import Section

T = TypeVar("T")


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_as_list)]


class Expectation(Section):
    mean: OneOrMore[float] = (0.0,)  # subtracted from each column, or from each channel of pixels from 0 to 1
    std: OneOrMore[PositiveFloat] = (1.0,)
    levels: tuple[str, ...] = ()  # a category's values, in the model's order
    encoding: Literal["one_hot", "code"] = "one_hot"
    flat: bool | None = None  # shape (rows,) and not (rows, 1); by default only for a code
    absent: float | str | None = None  # what stood for an empty cell in training
    cut: str | None = None  # the submodule that ends this input's branch, if not where it meets another input

    def fault_for_numbers(self, count: int) -> str | None:
        """What does not fit an input of `count` columns or channels of numbers, if anything."""
        if self.levels:
            return "must list `levels` if the input is a category, and only then"
        if {len(self.mean), len(self.std)} - {1, count}:
            return f"needs one `mean` and `std`, or one for each of its {count} columns or channels"
        if isinstance(self.absent, str):
            return "needs a number for `absent`"
        return None
