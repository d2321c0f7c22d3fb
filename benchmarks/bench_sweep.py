"""Every public function on a small input, the usual size and ten times that, with peak memory."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.harness import Result, cost

SIZES = (200, 2000, 20_000)  # rows, of 40 columns in four inputs
GROWTH = 13  # the most that ten times the rows may cost


def main() -> Iterator[Result]:
    for name in _calls():
        yield sized(f"`{name}`", [cost(_prepare, name, rows) for rows in SIZES])


def sized(what: str, costs: list[tuple[float, float]]) -> Result:
    measured = "; ".join(
        f"{seconds:.2g} s, {memory:.2f} GB" if seconds < 10 else f"{seconds:.0f} s, {memory:.2f} GB"
        for seconds, memory in costs
    )
    return Result(what, measured, "linear", costs[2][0] <= GROWTH * costs[1][0])


def _calls() -> dict[str, Callable[..., Any]]:
    import fusionlens as fl

    return {
        "FusionHead": lambda head, z, y: fl.FusionHead(head.module, dict.fromkeys("abcd", 10), z),
        "split_model": _split,
        "importance": fl.importance,
        "importance(average)": lambda head, z, y: fl.importance(head, z, y, method="average"),
        "shapley": lambda head, z, y: fl.shapley(head, z),
        "shapley(column)": lambda head, z, y: fl.shapley(head, z, by="column"),
        "missing_inputs": fl.missing_inputs,
        "Reliability": lambda head, z, y: fl.Reliability(head).fit(z, y).predict(z, missing=["a"]),
        "Influence": lambda head, z, y: fl.Influence(head, z, y).anchors(z[:200]),
        "audit": lambda head, z, y: fl.audit(head, (z, y), (z, y)).html(),
    }


def _split(head: Any, z: Any, y: Any) -> Any:
    import torch

    import fusionlens as fl

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.head = head.module

        def forward(self, left: Any, right: Any) -> Any:
            return self.head(torch.cat([left, right], 1))

    return fl.split_model(
        Model(), at="head", loader=list(zip(z[:, :20].split(100), z[:, 20:].split(100), y.split(100), strict=True))
    )


def _prepare(name: str, rows: int) -> Callable[[], Any]:
    import torch

    from benchmarks.heads import trained_head

    head, call = trained_head(40)[0], _calls()[name]
    z = torch.randn(rows, 40, generator=(generator := torch.Generator().manual_seed(rows)))
    y = torch.bernoulli(head.module(z).sigmoid(), generator=generator)[:, 0].long()
    call(head, z[:100], y[:100])  # imports are start-up, which is timed apart
    return lambda: call(head, z, y)
