"""The one reader of users' tables, and the parsers of their cells."""

from fusionlens.sources.table_files.cells import CellTable
from fusionlens.sources.table_files.files import FRAME, find_table, read_table

__all__ = ["FRAME", "CellTable", "find_table", "read_table"]
