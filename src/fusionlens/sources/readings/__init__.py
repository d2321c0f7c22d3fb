"""Find each case's readings in a long table, within a window that tells nothing of the label."""

from fusionlens.sources.readings.joining import Cases, join_readings, without_early_outcomes
from fusionlens.sources.readings.lines import carrying_column

__all__ = ["Cases", "carrying_column", "join_readings", "without_early_outcomes"]
