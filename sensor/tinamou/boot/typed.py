"""`tinamou.yaml` as someone typed it: read as plain values, and changed without touching the other lines."""

import re
from typing import Any

import yaml

PLACEHOLDER = "(unchanged)"


class _Dumper(yaml.BaseDumper, yaml.representer.SafeRepresenter):
    """It knows no numbers or booleans, like the reader, so it quotes no more than it must."""

    yaml_representers = yaml.representer.SafeRepresenter.yaml_representers


# The reader refuses curly quotes unless straight ones surround them.
_Dumper.add_implicit_resolver("quoted", re.compile("[\u2018-\u201f]"), None)


def dump(values: object) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)


def encoding(data: bytes) -> str:
    return str(yaml.reader.Reader(data).encoding)


def entries(node: yaml.Node | None) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value.strip().lower(): (key, value) for key, value in pairs}


def values(data: bytes) -> dict[str, Any]:
    """Of a file that `load_settings` has taken: text, lists and dicts, with no empty keys."""
    return _plain(yaml.compose(data, yaml.BaseLoader)) or {}


def _plain(node: yaml.Node | None, fold: bool = True) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {
            name if fold else key.value: _plain(value, name != "thresholds")
            for name, (key, value) in entries(node).items()
            if value.value != "" or getattr(value, "style", None)
        }
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    return node.value if node else None


def with_value(data: bytes, section: str, key: str, value: str) -> bytes:
    """`section.key` must be in the file."""
    text = data.decode(encoding(data))
    node = entries(entries(yaml.compose(text, yaml.BaseLoader))[section][1])[key][1]
    start, end = node.start_mark.index, node.end_mark.index
    end = start + len(text[start:end].rstrip())
    return (text[:start] + "'" + value.replace("'", "''") + "'" + text[end:]).encode(encoding(data))
