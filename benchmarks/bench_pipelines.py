"""Every pipeline through the installed command: small, the usual size and ten times that. And start-up."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from benchmarks.bench_sweep import sized
from benchmarks.harness import Result
from fusionlens.simulation.stand_ins import write_stand_in
from tests.projects import start

CHECKOUT = Path(__file__).parents[1]


def main() -> Iterator[Result]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield from _main_job(folder)
        for pipelines, sizes, parameters in _CASES:
            costs = [_in_turn(folder / f"{pipelines[0]}-{size}", pipelines, parameters, size) for size in sizes]
            for pipeline, measured in zip(pipelines, zip(*costs, strict=True), strict=True):
                yield sized(f"`{pipeline}`, {' / '.join(f'{size:,}' for size in sizes)}", list(measured))


def _main_job(folder: Path) -> Iterator[Result]:
    first = _command(folder, "run", "--pipeline=rcc", command="kedro", cwd=CHECKOUT)
    second = _command(folder, "run", "--pipeline=rcc", command="kedro", cwd=CHECKOUT)
    yield Result("`kedro run --pipeline=rcc`", "{:.0f} s, {:.2f} GB".format(*first), "90 s", first[0] <= 90)
    yield Result("The same again, with nothing to do", "{:.1f} s, {:.2f} GB".format(*second), "22 s", second[0] <= 22)
    yield Result(
        "`import fusionlens`", f"{_command(folder, '-c', 'import fusionlens', command=sys.executable)[0]:.2f} s"
    )
    yield Result("`fusionlens --help`", f"{_command(folder, '--help')[0]:.2f} s")


def _in_turn(folder: Path, pipelines: list[str], parameters: Callable[[Path, int], str], size: int) -> list:
    """In one data folder, so that each pipeline's time is that of the steps which it adds."""
    folder.mkdir()
    option = f"--params={parameters(folder, size)}"
    new = {"score": ",new=new.csv", "evaluate": ",new=new.csv"}
    return [_command(folder, "run", f"--pipeline={pipeline}", option + new.get(pipeline, "")) for pipeline in pipelines]


def _command(folder: Path, *arguments: str, **options: object) -> tuple[float, float]:
    """Seconds, and the peak memory in GB of all its processes."""
    with (log := folder / "log").open("w") as output:
        began = time.perf_counter()
        peak = 0
        process = start(folder, *arguments, stdout=output, **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                top = psutil.Process(process.pid)
                peak = max(peak, sum(member.memory_info().rss for member in (top, *top.children(recursive=True))))
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(log.read_text())
    return time.perf_counter() - began, peak / 1e9


def _stand_in(study: str) -> Callable[[Path, int], str]:
    return lambda folder, size: f"source={write_stand_in(study, folder / 'raw', patients=size)}"


def _table(folder: Path, rows: int) -> str:
    """A study of a dozen numbers, and as many other patients again."""
    rng, names = np.random.default_rng(0), [f"x{n}" for n in range(12)]
    for part in ("old", "new"):
        table = pd.DataFrame(rng.normal(size=(rows, 12)), columns=names)
        label = table @ np.linspace(0, 1, 12) + rng.logistic(size=rows) > 1
        table = table.mask(rng.random(table.shape) < 0.02)
        table.assign(label=label * 1, patient=[f"{part}{n}" for n in range(rows)]).to_csv(
            folder / f"{part}.csv", index=False
        )
    (folder / "numbers.yml").write_text(
        f"data: {{kind: table}}\ninputs: { {name: {'kind': 'number'} for name in names} }"
    )
    return "study=numbers,source=old.csv"


_ROWS = (1000, 10_000, 100_000)
_CASES: list[tuple[list[str], tuple[int, int, int], Callable[[Path, int], str]]] = [
    (["synthetic", "training", "attribution", "missing_inputs", "rcc"], _ROWS, lambda _, n: f"data.rows={n}"),
    (["retrain", "score", "evaluate"], _ROWS, _table),
    (["ingest_table"], (30, 300, 3000), _stand_in("chestxray14")),
    (["ingest_mimic"], (30, 300, 3000), _stand_in("cardiomegaly")),
    (["breast_mip"], (10, 50, 500), _stand_in("breast")),
    (["sepsis_ava"], (500, 5000, 50_000), lambda _, n: f"data.simulated_stays={n}"),
    (["cad_ffr"], _ROWS, lambda _, n: f"data.population={n}"),
    (["validate_importance"], (300, 1000, 10_000), lambda _, n: f"data.rows={n}"),
]
