"""Kedro's `run` command, with a `--params` that keeps values as typed and takes lists."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import yaml
from kedro.framework.cli.project import run as kedro_run

from fusionlens.project.overrides import RUN_KEYS, STUDY_KEYS, KeyPath, nested
from fusionlens.study.text import read_settings, read_values

_ENDS = {"[": "]", "{": "}", '"': '"', "'": "'"}
_FILE_PARAMS = "fusionlens.params"  # where the callback of --config leaves them for that of --params
_NULL = ("", "~", "null", "Null", "NULL")


def run_command() -> click.Command:
    """A copy of Kedro's command, with other readers for two of its options."""
    command = copy.copy(kedro_run)
    command.params = [copy.copy(option) for option in kedro_run.params]
    for option in command.params:
        if option.name == "params":
            option.callback = _read_option
            option.multiple = True  # or Click would keep only the last
            option.default = ()
        if option.name == "config" and option.callback:
            option.callback = partial(_read_options_file, option.callback)
    return command


def parse_params(text: str) -> dict[str, Any]:
    """Nested parameters from `key=value` pairs between commas. A value that holds a comma is a list, or is quoted.

    Raises:
        click.BadParameter: for a part that is not `key=value`, or a key that is given twice.

    >>> parse_params("source=src #2,new=0102,network.hidden=[8,4]")
    {'source': 'src #2', 'new': '0102', 'network': {'hidden': [8, 4]}}
    """
    values = {}
    parts = text.split(",")
    while parts:
        part = parts.pop(0)
        if not part.strip():
            continue
        key, equals, start = part.partition("=")
        path = tuple(key.strip().split("."))
        if not equals or not all(path):
            raise click.BadParameter(f"{part!r} is not key=value. Write a list as [a,b], and quote text with a comma.")
        if path in values:
            raise click.BadParameter(f"{'.'.join(path)} is given twice.")
        for count in range(len(parts) + 1):
            value = ",".join([start, *parts[:count]]).strip()
            if _is_enclosed(value):
                values[path] = _read_yaml(value, path)
                del parts[:count]
                break
        else:
            values[path] = _read_plain(start.strip(), path)
    return nested(values)


def _read_option(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    return parse_params(",".join(values)) if values else (context.meta.get(_FILE_PARAMS) or {})


def _read_options_file(
    read_as_kedro: Callable[..., Any], context: click.Context, option: click.Parameter, file: str | None
) -> str | None:
    """The callback of --config. Kedro reads its `params` as plain YAML, so those of a study are read again."""
    read_as_kedro(context, option, file)
    params = (context.default_map or {}).pop("params", None)
    context.meta[_FILE_PARAMS] = parse_params(params) if isinstance(params, str) else params
    if file and isinstance(params, dict):
        root = yaml.compose(Path(file).read_bytes(), yaml.SafeLoader)
        assert root
        as_typed = read_settings(yaml.serialize(_child(_child(root, "run"), "params")))
        params |= {key: value for key, value in as_typed.items() if key in (*STUDY_KEYS, *RUN_KEYS)}
    return file


def _child(mapping: yaml.Node, name: str) -> yaml.Node:
    return next(value for key, value in mapping.value if key.value == name)


def _is_enclosed(value: str) -> bool:
    """Whether `value` is a whole list, mapping or quoted text. A template such as {file} is none of these."""
    if len(value) < 2 or _ENDS.get(value[0]) != value[-1]:
        return False
    if value[0] == "{" and value != "{}" and ": " not in value:
        return False
    try:
        yaml.compose(value, yaml.SafeLoader)
    except yaml.YAMLError:
        return False
    return True


def _read_yaml(value: str, path: KeyPath) -> Any:
    try:
        if path[0] in (*RUN_KEYS, "source") and value[0] in "[{":
            return value
        return read_settings(value, path) if path[0] in STUDY_KEYS else read_values(value)
    except yaml.YAMLError as error:
        raise click.BadParameter(f"{'.'.join(path)}: {error}") from error


def _read_plain(value: str, path: KeyPath) -> Any:
    """Only a single word can be a number or a Boolean. YAML has no say in any other value."""
    if value in _NULL:
        return None
    is_word = all(character.isalnum() or character in "._+-" for character in value) and value.strip(".-")
    return _read_yaml(value, path) if is_word and path[0] not in RUN_KEYS else value
