"""Draft a study from a table: what `fusionlens init` does."""

from fusionlens.drafting.draft import Draft, draft_study

__all__ = ["Draft", "draft_study"]
