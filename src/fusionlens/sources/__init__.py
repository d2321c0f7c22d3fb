"""Readers that turn raw files into a cohort's rows."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name == "breast_mips":  # loaded on use, as it needs pydicom
        return import_module("fusionlens.sources.breast").breast_mips
    raise AttributeError(f"module 'fusionlens.sources' has no attribute {name!r}")
