"""YAML as OpenAPI means it: version 1.2, in which `no`, `on` and `2024-01-31` are text.

Values are built straight from the parser's events. `yaml.load` first makes a tree of nodes, which
takes 25 times the size of the file.
"""

import re
from typing import Any

import yaml

_STANDARD = "tag:yaml.org,2002:"
_NOT_TEXT = re.compile(
    r"(?P<null>~|null|Null|NULL|)"
    r"|(?P<bool>true|True|TRUE|false|False|FALSE)"
    r"|(?P<int>[-+]?(?:0|[1-9][0-9]*))"
    r"|(?P<float>[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
)
_OF_COLLECTIONS = (None, "!", *(_STANDARD + each for each in ("map", "seq", "set", "omap")))


def parse(text: str) -> Any:
    try:
        return _Reader(text).document()
    except yaml.YAMLError as error:
        raise ValueError(f"Neither JSON nor YAML: {' '.join(str(error).split())}") from None


class _Reader:
    def __init__(self, text: str) -> None:
        self._loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        self._next = self._loader.get_event
        self._anchors: dict[str, Any] = {}

    def document(self) -> Any:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return None
        root = self._value(self._next())
        self._next()
        if not isinstance(event := self._next(), yaml.StreamEndEvent):
            raise _mistake("found a second document", event)
        return root

    def _value(self, event: Any) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            return self._anchored(event, self._scalar(event))
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _mistake("found an undefined alias", event)
            return self._anchors[event.anchor]
        if event.tag not in _OF_COLLECTIONS:
            raise _mistake(f"found the unknown tag {event.tag!r}", event)
        if kind is yaml.MappingStartEvent:
            return self._fill(self._anchored(event, {}))
        items = self._anchored(event, [])
        while type(item := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(item))
        return items

    def _scalar(self, event: Any) -> Any:
        tag, is_plain = event.tag, event.implicit[0]
        if is_plain and (found := _NOT_TEXT.fullmatch(event.value)):
            tag = f"{_STANDARD}{found.lastgroup}"
        if tag in (None, "!"):
            return event.value
        return self._loader.construct_document(yaml.ScalarNode(tag, event.value, event.start_mark))

    def _fill(self, mapping: dict[str, Any]) -> dict[str, Any]:
        """Keys are text as they were written, such as the status 200."""
        while type(key := self._next()) is not yaml.MappingEndEvent:
            is_scalar = type(key) is yaml.ScalarEvent
            name = self._anchored(key, key.value) if is_scalar else str(self._value(key))
            value = self._value(self._next())
            if name == "<<" and is_scalar and key.implicit[0]:
                _merge(mapping, value if isinstance(value, list) else [value], key)
            else:
                mapping[name] = value
        return mapping

    def _anchored(self, event: Any, value: Any) -> Any:
        if event.anchor is not None:
            self._anchors[event.anchor] = value
        return value


def _merge(mapping: dict[str, Any], others: list[Any], event: Any) -> None:
    """A mapping's own keys prevail, and then those of the first of the others."""
    for other in others:
        if not isinstance(other, dict):
            raise _mistake("found no mapping to merge", event)
        mapping |= other | mapping


def _mistake(problem: str, event: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
