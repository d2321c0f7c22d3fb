"""`Traits`: what is known of the judged rows, besides what the model said of them."""

from dataclasses import dataclass, field

import pandas as pd

from fusionlens.fairness.probes import FeatureBlock


@dataclass(frozen=True)
class Traits:
    """Patient data. Each frame has a line a row, or no columns.

    Attributes:
        groups: the columns that were named as subgroups.
        values: the inputs as a person reads them, and any other columns.
        absent: a column for each of the model's inputs, which is True where a row lacks it.
        features: by encoded input, such as an image, its features.
    """

    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    absent: pd.DataFrame = field(default_factory=pd.DataFrame)
    features: dict[str, list[FeatureBlock]] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, pd.Series]:
        """The subgroup columns, and then the other values."""
        return dict(self.groups.items()) | {name: self.values[name] for name in self.values if name not in self.groups}

    @property
    def gaps(self) -> dict[str, pd.Series]:
        """For each input and each other subgroup column that has gaps, where they are."""
        gaps = dict(self.groups.isna().items()) | dict(self.absent.items())
        return {name: lacking for name, lacking in gaps.items() if lacking.any()}

    def is_input(self, column: str) -> bool:
        """Whether a column is one of the model's inputs, or a field of one."""
        return column in self.absent or column.rpartition(".")[0] in self.absent

    @property
    def unseen_inputs(self) -> tuple[str, ...]:
        """The inputs that have neither values nor features here, as a black box's images do not."""
        seen = {part for name in self.columns for part in (name, name.rpartition(".")[0])} | set(self.features)
        return tuple(name for name in self.absent if name not in seen)
