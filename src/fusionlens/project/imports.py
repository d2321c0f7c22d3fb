"""Which files of FusionLens a function depends on, read from import statements."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
# Patterns, as parsing every file would add half a second to each run. A test holds them to import-linter's graph.
_FROM_IMPORT = re.compile(r"^[ \t]*from (fusionlens[\w.]*|\.[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_PLAIN_IMPORT = re.compile(r"^[ \t]*import (fusionlens[\w.]*)", re.MULTILINE)
_QUOTED_MODULE = re.compile(r"\"(fusionlens\.[\w.]+)\"")  # for `import_module`
_WORD = re.compile(r"\w+")


def imported_files(function: Callable[..., Any]) -> list[str]:
    """The files behind the names that `function` uses, with all that they import, as paths within the package.

    A function that uses a helper or a constant of its own module depends on that whole module.
    """
    source = inspect.getsource(function)
    body = source.partition(f"def {function.__name__}")[2]
    words = set(_WORD.findall(body))
    module_source = Path(inspect.getfile(function)).read_text(encoding="utf-8")
    package = function.__globals__.get("__package__") or ""
    modules_by_name = _from_imports(module_source, package)

    pending = {modules_by_name[word] for word in words & modules_by_name.keys()}
    other_globals = (words & function.__globals__.keys()) - modules_by_name.keys()
    if any(not _is_foreign(function.__globals__[name], function.__module__) for name in other_globals):
        pending |= {function.__module__, *_imports(module_source, package)}
    pending |= _imports(source, package)
    pending.add("fusionlens.storage.records")  # it writes every result

    files: set[Path] = set()
    while pending:
        module = pending.pop()
        file = _file_of(module)
        if file and file not in files:
            files.add(file)
            pending |= _imports_of_file(file)
    files |= {file.with_name("templates") for file in files if file.with_name("templates").is_dir()}
    return sorted(file.relative_to(_PACKAGE).as_posix() for file in files)


def _is_foreign(value: Any, own_module: str) -> bool:
    """Whether `value` is a module, class or function of another library, such as `Path`."""
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", own_module)
    return home != own_module and not home.startswith("fusionlens")


@cache
def _imports_of_file(file: Path) -> set[str]:
    package = ".".join(file.relative_to(_PACKAGE.parent).parts[:-1])
    return _imports(file.read_text(encoding="utf-8"), package)


def _imports(source: str, package: str) -> set[str]:
    return {*_from_imports(source, package).values(), *_PLAIN_IMPORT.findall(source), *_QUOTED_MODULE.findall(source)}


def _from_imports(source: str, package: str) -> dict[str, str]:
    """The module that each name of a `from ... import` statement stands for, or comes from."""
    modules_by_name = {}
    for parent, names in _FROM_IMPORT.findall(source):
        parent = resolve_name(parent, package)
        for clause in re.sub(r"#.*|[()]", "", names).split(","):
            if words := clause.split():
                submodule = f"{parent}.{words[0]}"
                modules_by_name[words[-1]] = submodule if _file_of(submodule) else parent
    return modules_by_name


@cache
def _file_of(module: str) -> Path | None:
    if module.partition(".")[0] != "fusionlens":
        return None
    path = _PACKAGE.joinpath(*module.split(".")[1:])
    for file in (path / "__init__.py", path.with_suffix(".py")):
        if file.is_file():
            return file
    return None
