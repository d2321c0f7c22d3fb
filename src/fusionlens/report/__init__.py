"""Figures, tables and sentences, laid out as self-contained HTML pages."""

from fusionlens.report.blocks import Block, Chapter, Details, Finding, Note, Picture, Table, Text
from fusionlens.report.page import Report

__all__ = ["Block", "Chapter", "Details", "Finding", "Note", "Picture", "Report", "Table", "Text"]
