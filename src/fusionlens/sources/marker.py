"""Stand-in files look like the real ones, so their folder carries a file that says they are simulated."""

from pathlib import Path

MARKER = "SIMULATED.txt"


def is_stand_in(path: Path) -> bool:
    """Whether `path` is a stand-in folder or lies in one."""
    path = path.resolve()
    return any((folder / MARKER).is_file() for folder in (path, *path.parents))
