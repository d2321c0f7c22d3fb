"""The audit: its list of questions, their chapters, and the stored result."""
