"""The table of a cohort's characteristics by split, without any count of a small group."""

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.cohort import SPLITS, Cohort
from fusionlens.inputs import Input
from fusionlens.report.wording import measurement

SHOWN_LEVELS = 8
WITHHELD = "withheld"
_ABSENT = "absent"

Line = list[str]


def characteristics(cohort: Cohort) -> pd.DataFrame:
    """A column for each split and one for all rows; lines for the label, and for what each input's kind describes."""
    describer = _Describer(cohort.table)
    labels = cohort.table["label"].map(dict(enumerate(cohort.classes))).astype("str")
    lines = [*describer.sizes(), *describer.counts("Label", labels, order=cohort.classes)]
    for name, spec in cohort.inputs.items():
        lines += describer.input_lines(name, spec)
    return pd.DataFrame(lines, columns=["", *(name.capitalize() for name in describer.parts)])


class _Describer:
    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.patients = pd.factorize(table["patient"])[0]
        self.splits = {split: (table["split"] == split).to_numpy() for split in SPLITS if "split" in table}
        self.parts = self.splits | {"all": np.ones(len(table), bool)}

    def sizes(self) -> list[Line]:
        return [
            ["Rows", *(f"{rows.sum():,}" for rows in self.parts.values())],
            ["Patients", *(f"{privacy.group_size(rows, self.patients):,}" for rows in self.parts.values())],
        ]

    def input_lines(self, name: str, spec: Input) -> list[Line]:
        lines = []
        for field, values in spec.measurements(name, self.table).items():
            title = f"{field} ({spec.unit_text()})" if spec.unit_text() else str(field)
            lines.append([title, *(self._quartiles(values.to_numpy(), rows) for rows in self.parts.values())])
        absent = spec.absent(name, self.table)
        groups = spec.groups(name, self.table)
        if groups is not None:
            return lines + self.counts(name, groups.mask(absent, _ABSENT), most=SHOWN_LEVELS)
        if absent.any():
            lines.append(self._absence(f"{name}: {_ABSENT}", absent))
        return lines

    def counts(self, title: str, values: pd.Series, most: int | None = None, order: tuple[str, ...] = ()) -> list[Line]:
        """A line for each of the text `values` that may be named, in `order` or else the commonest first."""
        values = privacy.pooled(values, self.patients, most)
        levels = list(values.value_counts().index)
        if set(levels) <= set(order):
            levels.sort(key=order.index)
        members = [(values == level).to_numpy() for level in levels]
        by_split = self._may_split(members)
        return [
            self._count_line(f"{title}: {level}", rows, by_split=shown)
            for level, rows, shown in zip(levels, members, by_split, strict=True)
        ]

    def _absence(self, title: str, absent: np.ndarray) -> Line:
        if privacy.may_count(absent, self.patients):
            return self._count_line(title, absent, by_split=self._may_split([absent, ~absent])[0])
        return [title, *(WITHHELD for _ in self.splits), privacy.rows_text(absent, self.patients)]

    def _may_split(self, groups: list[np.ndarray]) -> list[bool]:
        """Which of `groups`, which share out all rows, may be counted by split.

        None that is small in some split may. Nor may the next smallest, until the sum of those withheld is not small.
        """
        withheld = [self._is_small_in_a_split(rows) for rows in groups]
        for position in np.argsort([rows.sum() for rows in groups], kind="stable"):
            together = np.any([rows & hidden for rows, hidden in zip(groups, withheld, strict=True)], axis=0)
            if not self._is_small_in_a_split(together):
                break
            withheld[position] = True
        return [not hidden for hidden in withheld]

    def _is_small_in_a_split(self, members: np.ndarray) -> bool:
        return any(privacy.is_small(privacy.group_size(members & rows, self.patients)) for rows in self.splits.values())

    def _count_line(self, title: str, members: np.ndarray, *, by_split: bool) -> Line:
        cells = []
        for part, rows in self.parts.items():
            count = members[rows].sum()
            shown = by_split or part not in self.splits
            cells.append(f"{count:,} ({count / max(rows.sum(), 1):.0%})" if shown else WITHHELD)
        return [title, *cells]

    def _quartiles(self, values: np.ndarray, rows: np.ndarray) -> str:
        """Withheld where few patients have a value, or where a quartile is a code that few have."""
        exact = pd.Series(values[rows]).quantile([0.25, 0.5, 0.75])
        shareable = pd.Series(privacy.censored(values[rows], self.patients[rows])).quantile([0.25, 0.5, 0.75])
        if not (exact == shareable).all():
            return "too few"
        low, median, high = map(measurement, exact)
        return f"{median} ({low} to {high})"
