"""A study with several outcomes is a loop around the code for one. This is the loop."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


class ByOutcome(dict[str, T]):
    """A value for each outcome of a study's `data.labels`, by name."""

    @property
    def first(self) -> T:
        """The first outcome's value, for what all have in common."""
        return next(iter(self.values()))

    def for_outcome(self, name: str) -> T:
        return self[name]


def for_outcome(value: Any, name: str) -> Any:
    """What one outcome sees of `value`: the result of its method `for_outcome`, if it has one, and else itself."""
    return value.for_outcome(name) if hasattr(type(value), "for_outcome") else value


def each_outcome(function: Callable[..., T], *arguments: Any, **keywords: Any) -> T | ByOutcome[T]:
    """Call `function` for each outcome of the first argument that is a `ByOutcome`; just once if none is.

    Example:
        >>> each_outcome(max, ByOutcome(effusion=1, edema=5), 3), each_outcome(max, 1, 3)
        ({'effusion': 3, 'edema': 5}, 3)
    """
    for value in (*arguments, *keywords.values()):
        if isinstance(value, ByOutcome):
            return for_each(value, function, *arguments, **keywords)
    return function(*arguments, **keywords)


def for_each(names: Iterable[str], function: Callable[..., T], *arguments: Any, **keywords: Any) -> ByOutcome[T]:
    """Call `function` for each of these outcomes, with what that outcome sees of every argument."""
    results: ByOutcome[T] = ByOutcome()
    for name in names:
        own_keywords = {key: for_outcome(value, name) for key, value in keywords.items()}
        results[name] = function(*(for_outcome(value, name) for value in arguments), **own_keywords)
    return results


def named(value: T | ByOutcome[T]) -> ByOutcome[T]:
    """`value` by outcome. The only one of a study with one label has an empty name."""
    return value if isinstance(value, ByOutcome) else ByOutcome({"": value})


def first_of(value: T | ByOutcome[T]) -> T:
    """`value` itself, or its first outcome's."""
    return value.first if isinstance(value, ByOutcome) else value
