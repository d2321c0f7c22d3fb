"""NumPy's threads, kept out of PyTorch's way."""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
R = TypeVar("R")

_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def one_blas_thread(function: Callable[P, R]) -> Callable[P, R]:
    """For code that alternates between a head and small NumPy products.

    Each library's idle threads spin while the other works, which more than doubles the time.
    """

    @wraps(function)
    def limited(*arguments: P.args, **options: P.kwargs) -> R:
        with _controller().limit(limits=1, user_api="blas"):
            return function(*arguments, **options)

    return limited
