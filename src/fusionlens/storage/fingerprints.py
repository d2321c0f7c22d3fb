"""Short digests that change when data, settings or code do."""

import json
import os
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]


def fingerprint(*parts: Any) -> str:
    return sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def listing(paths: Iterable[Path]) -> str:
    """Of the names, sizes and times of these files, and of all files below these folders."""
    digest = sha256()
    for path in paths:
        below = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
        for file in sorted(below) if path.is_dir() else [path]:
            found = file.stat() if file.exists() else None
            digest.update(os.fsencode(f"{file}\0{found and (found.st_size, found.st_mtime_ns)}\0"))
    return digest.hexdigest()[:16]


@cache
def code_version(*packages: str) -> str:
    """Of the source of these subpackages or files of FusionLens, or of all of it."""
    places = [_PACKAGE / package for package in packages] or [_PACKAGE]
    below = (file for place in places for file in (place.rglob("*") if place.is_dir() else [place]))
    files = sorted(file for file in below if file.suffix in (".py", ".html", ".css"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
