"""The audit: its questions and their answers, the report's other chapters, and the stored result."""
