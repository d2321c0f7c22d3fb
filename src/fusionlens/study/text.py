"""Read YAML so that codes stay as they were typed.

YAML reads 042 as 34, 428.20 as 428.2, NO as false and 1:30 as 90. Here a value becomes a number or a Boolean only if
that loses nothing. Any other stays text, and a setting that wants a number or a Boolean converts it.
"""

import re
from collections.abc import Sequence
from typing import Any

import yaml
from yaml.constructor import ConstructorError

# Settings that no schema converts, which are therefore read as YAML reads them.
_UNTYPED = {("model", "arguments"), ("data", "official_split")}
_MERGE = "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as Kedro does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def read_settings(text: str | bytes, keys: Sequence[str] = ()) -> Any:
    """The settings in YAML `text`, which stands below `keys` in a study.

    Raises:
        yaml.YAMLError: if it is not valid YAML, or gives a key twice.

    >>> read_settings("positive: [042, 428.20, NO, 7, 0.5]")
    {'positive': ['042', '428.20', 'NO', 7, 0.5]}
    """
    root = yaml.compose(text, _Loader)
    return None if root is None else _construct(root, tuple(keys), as_typed=True)


def read_values(text: str) -> Any:
    """YAML `text` with all its numbers and Booleans, as Kedro reads a parameter."""
    root = yaml.compose(text, _Loader)
    return None if root is None else _construct(root, (), as_typed=False)


def _construct(node: yaml.Node, keys: tuple[str, ...], as_typed: bool) -> Any:
    as_typed = as_typed and keys[:2] not in _UNTYPED
    if isinstance(node, yaml.SequenceNode):
        return [_construct(item, keys, as_typed) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _construct_mapping(node, keys, as_typed)
    if node.tag.endswith((":timestamp", ":value")):
        return node.value
    try:
        value = _Loader("").construct_object(node)
    except ValueError:  # such as 0x_, which only looks like a number
        return node.value
    if value is None or not as_typed:
        return value
    if isinstance(value, bool):
        return value if node.value.lower() in ("true", "false") else node.value
    return value if str(value) == node.value else node.value


def _construct_mapping(node: yaml.MappingNode, keys: tuple[str, ...], as_typed: bool) -> dict[Any, Any]:
    inherited: dict[Any, Any] = {}
    own: dict[Any, Any] = {}
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise ConstructorError(problem="a key must be a name", problem_mark=key_node.start_mark)
        if key_node.tag == _MERGE:
            parents = value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
            for parent in parents:
                if not isinstance(parent, yaml.MappingNode):
                    raise ConstructorError(problem="<< takes a mapping", problem_mark=parent.start_mark)
                inherited = _construct_mapping(parent, keys, as_typed) | inherited
            continue
        key = key_node.value if as_typed else _construct(key_node, keys, as_typed)
        if key in own:
            raise ConstructorError(problem=f"the key {key!r} is given twice", problem_mark=key_node.start_mark)
        own[key] = _construct(value_node, (*keys, key), as_typed)
    return inherited | own
