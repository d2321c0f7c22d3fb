"""A whole model in one file. Each format is a `Runner` in a module of its own, and one line in `formats.FORMATS`."""
