"""Rows that a user brings to a simulated study, to be scored, evaluated or trained on."""

from fusionlens.section import Section
from fusionlens.sources.labels import Label
from fusionlens.sources.table import TableSettings


def table_settings(settings: Section, classes: tuple[str, str]) -> TableSettings:
    """For a table with a column for each input, whose `label` is 0 or 1, or the name of one of `classes`."""
    negative, positive = classes
    label = Label(negative=("0", negative), positive=("1", positive), names=classes, allow_unused=True)
    return TableSettings.plain(settings, label)
