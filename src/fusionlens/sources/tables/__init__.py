"""The one reader of users' tables, and the parsers of their cells."""

from fusionlens.sources.tables.cells import Table
from fusionlens.sources.tables.files import find_table, read_table

__all__ = ["Table", "find_table", "read_table"]
