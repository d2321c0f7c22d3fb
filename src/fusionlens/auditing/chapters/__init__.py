"""Each question's part of the report."""
