"""Work that spans sources, models, questions and reports."""
