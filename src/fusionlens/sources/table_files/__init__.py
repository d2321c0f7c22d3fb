"""The one reader of users' tables, and the parsers of their cells."""

from fusionlens.sources.table_files.cells import CellTable
from fusionlens.sources.table_files.files import FRAME, read_table
from fusionlens.sources.table_files.finding import find_table, find_tables, matching_tables
from fusionlens.sources.table_files.text import Encoding

__all__ = ["FRAME", "CellTable", "Encoding", "find_table", "find_tables", "matching_tables", "read_table"]
