"""What all benchmarks share. Each `bench_*.py` has a `main()` that yields `Result`s."""

import multiprocessing
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from threading import Event, Thread
from typing import Any

import psutil


@dataclass(frozen=True)
class Result:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The best wall time of several calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def speedup(what: str, ours: float, peer: float, peer_name: str, target: float) -> Result:
    measured = f"{peer / ours:.1f}x ({ours:.3g} s against {peer:.3g} s for {peer_name})"
    return Result(what, measured, f"{target:g}x", peer / ours >= target)


def cost(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> tuple[float, float]:
    """Seconds and peak extra memory (GB) of the work that `prepare(*arguments)` returns, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_cost, prepare, arguments).result()


def _cost(prepare: Callable[..., Callable[[], Any]], arguments: tuple[Any, ...]) -> tuple[float, float]:
    work, process, done = prepare(*arguments), psutil.Process(), Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    Thread(target=watch, daemon=True).start()
    taken = seconds(work, repeats=1)
    done.set()
    return taken, (max(sizes) - sizes[0]) / 1e9


def show(results: Iterable[Result]) -> None:
    """Print a Markdown table, a row as soon as it is measured."""
    print("| What | Measured | Target | Met |\n|---|---|---|---|")
    for result in results:
        met = "" if result.met is None else "yes" if result.met else "**no**"
        print(f"| {result.what} | {result.measured} | {result.target} | {met} |", flush=True)
