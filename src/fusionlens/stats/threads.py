"""How many threads and processes a job gets."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits

P = ParamSpec("P")
R = TypeVar("R")

_ROWS_FOR_THREADS = 20_000
_OUTCOMES_FOR_PROCESSES = 4
_MOST_PROCESSES = 5  # the usual number of folds
_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def threads_for(rows: int) -> AbstractContextManager[object]:
    """One thread of each library for fitting a cohort of ordinary size, and all of them for a large one.

    Such a fit is thousands of short steps. Threads gain little on those, and wait for one another on a busy machine.
    """
    return threadpool_limits(1) if rows < _ROWS_FOR_THREADS else nullcontext()


def processes_for(outcomes: int) -> AbstractContextManager[object]:
    """A process a core for joblib's jobs, where so many outcomes repay their start. A runner's own backend stays."""
    from joblib import cpu_count, parallel_config

    if outcomes < _OUTCOMES_FOR_PROCESSES:
        return nullcontext()
    return parallel_config(n_jobs=min(cpu_count(), _MOST_PROCESSES))


def one_blas_thread(function: Callable[P, R]) -> Callable[P, R]:
    """For code that alternates between a head and small NumPy products.

    Each library's idle threads spin while the other works, which more than doubles the time.
    """

    @wraps(function)
    def limited(*arguments: P.args, **options: P.kwargs) -> R:
        with _controller().limit(limits=1, user_api="blas"):
            return function(*arguments, **options)

    return limited
