"""How the inputs of one cohort differ from those of another."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.auditing.cohort_chapter import SMALLEST_CELL
from fusionlens.report.blocks import Block, Chapter, Finding, Picture, Table
from fusionlens.report.wording import cells, listed
from fusionlens.spelling import fold
from fusionlens.stats.estimates import independent_difference, mean, rate
from fusionlens.study import ImageInput, Input, NumberInput

SHIFTED = 0.25  # standard deviations; past this, groups are commonly held to be unlike
_MOST_DRAWN = 20

Pair = tuple[np.ndarray, np.ndarray]


def measure_drift(
    inputs: Mapping[str, Input], old: pd.DataFrame, new: pd.DataFrame, encoded: Mapping[str, Pair] | None = None
) -> pd.DataFrame:
    """A row an input: `what` about it moved most, its mean `before` and `after`, and the `shift` with its interval.

    A shift is a difference of means in pooled standard deviations. `old` and `new` are cohorts' tables. Images are
    compared by their `encoded` features (old and new rows, one encoder), and without those by their absence alone.
    """
    patients = (pd.factorize(old["patient"])[0], pd.factorize(new["patient"])[0])
    lines = {}
    for name, spec in inputs.items():
        shifts = [_shift(what, pair, patients) for what, pair in _aspects(name, spec, old, new, encoded or {})]
        # Ranking by the surest part of a shift keeps the noisiest of many columns from being picked.
        lines[name] = max(filter(None, shifts), key=lambda s: (s["surely"], abs(s["shift"])))
    table = pd.DataFrame.from_dict(lines, "index")
    return table.assign(shifted=(table["shift"].abs() > SHIFTED) & (table.pop("surely") > SHIFTED / 2))


def drift_chapter(drift: pd.DataFrame, old: str = "Audit", new: str = "New cohort") -> Chapter:
    from fusionlens.plotting import BLUE, GREY, RED, figure

    drift = drift.sort_values("shift", key=abs, ascending=False, kind="stable")
    drawn, shifted = drift.head(_MOST_DRAWN)[::-1], drift[drift["shifted"]]
    with figure(size=(6.4, 1.1 + 0.26 * len(drawn))) as (fig, ax):
        colours = np.where(drawn["shifted"], RED, BLUE)
        ax.axvspan(-SHIFTED, SHIFTED, color=GREY, alpha=0.12, linewidth=0)
        ax.hlines(drawn.index, drawn["shift_low"], drawn["shift_high"], colors=colours)
        ax.scatter(drawn["shift"], drawn.index, c=colours, s=16)
        ax.set(xlabel="Largest shift, in standard deviations", ylim=(-0.6, len(drawn) - 0.4))
    table = pd.DataFrame({"Input": drift.index, "What moved most": drift["what"]})
    table[[old, new]] = drift[["before", "after"]].map("{:.3g}".format)
    blocks: list[Block] = [
        Picture.of(fig, "Each input's largest shift with its 95% interval. In the grey band, cohorts count as alike."),
        Table(table.assign(Shift=cells(drift, "shift")), "Means, or shares of the rows."),
    ]
    moved = [
        f"{name} (as the model encodes it)"
        if line["what"].startswith("encoded")
        else f"{name} ({line['what']} from {line['before']:.3g} to {line['after']:.3g})"
        for name, line in shifted.head(3).iterrows()
    ] + [f"{len(shifted) - 3} more"] * (len(shifted) > 3)
    text = f"The patients differ in {listed(moved)}." if moved else "No input has clearly shifted."
    summary = {"drift": {"shifted": list(shifted.index), "shift": drift["shift"].to_dict()}}
    return Chapter("Drift in the inputs", blocks, [Finding("Inputs", text, warning=bool(moved))], summary)


def _aspects(
    name: str, spec: Input, old: pd.DataFrame, new: pd.DataFrame, encoded: Mapping[str, Pair]
) -> Iterator[tuple[str, Pair]]:
    """Each number that describes the input, for the old and the new rows; NaN where it is absent."""
    tables = [table.reindex(columns=spec.fields(name)) for table in (old, new)]
    absent = [(~(t >= 0) if isinstance(spec, ImageInput) else t.isna()).all(axis=1).to_numpy() for t in tables]

    def present(before: Any, after: Any) -> Pair:
        return np.where(absent[0], np.nan, before), np.where(absent[1], np.nan, after)

    yield "share absent", (absent[0].astype(float), absent[1].astype(float))
    if isinstance(spec, NumberInput):
        for field in spec.fields(name):
            yield "mean" if field == name else f"mean of {field}", present(*(t[field].to_numpy(float) for t in tables))
    elif not isinstance(spec, ImageInput):
        keys = [t[name].astype("category").map(lambda level: fold(str(level)), "ignore").astype("str") for t in tables]
        both = pd.concat(
            [t.assign(key=k, patient=rows["patient"]) for t, k, rows in zip(tables, keys, (old, new), strict=True)]
        )
        for key, rows in both.dropna().groupby("key"):
            if rows["patient"].nunique() >= SMALLEST_CELL:
                yield f"share “{rows[name].iloc[0]}”", present(keys[0] == key, keys[1] == key)
    elif name in encoded:
        for column, pair in enumerate(zip(*(z.T for z in encoded[name]), strict=True), 1):
            yield f"encoded feature {column}", present(*pair)


def _shift(what: str, pair: Pair, patients: Pair) -> dict[str, Any] | None:
    known = [~np.isnan(values) for values in pair]
    if (
        "share absent" not in what
        and min(len(np.unique(p[k])) for p, k in zip(patients, known, strict=True)) < SMALLEST_CELL
    ):
        return None
    average = rate if what.startswith("share") else mean
    before, after = (average(*sample) for sample in zip(pair, patients, known, strict=True))
    spread = np.sqrt((np.nanvar(pair[0]) + np.nanvar(pair[1])) / 2) or abs(after.value - before.value) or np.inf
    shift, low, high = np.array(independent_difference(after.triple, before.triple)) / spread
    line = {"what": what, "before": before.value, "after": after.value}
    return line | {"shift": shift, "shift_low": low, "shift_high": high, "surely": max(low, -high, 0)}
