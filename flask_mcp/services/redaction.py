"""Take the secrets that one request knows out of whatever it says."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from flask_mcp.definitions.values.encoding import decode, encode, map_strings

MARKER = "[redacted]"
MIN_LENGTH_IN_RESULTS = 8
"""A shorter secret, such as `1234`, is too likely to be part of real data."""

_UNCHANGED_BY_ESCAPING = re.compile(r"[A-Za-z0-9]+")
_OF_A_CONTAINER = {"items", "prefixItems", "properties", "additionalProperties"}
_SHORT_ESCAPES = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


class Redactor:
    """Finds each secret as it is, URL-encoded or JSON-escaped, even twice over."""

    __slots__ = ("_anchors",)

    def __init__(self) -> None:
        # An anchor is a part that every form of its secret has. Looking for it first is cheap.
        self._anchors: dict[str, str] = {}

    def add(self, secret: str | None) -> None:
        if secret and (secret := secret.strip()):
            runs = _UNCHANGED_BY_ESCAPING.findall(secret)
            self._anchors[secret] = max(runs, key=len) if runs else ""

    def text(self, text: str) -> str:
        return _replace(text, [secret for secret, part in self._anchors.items() if part in text])

    def value(self, value: Any) -> Any:
        """A JSON-like copy of `value`, for a log or an error, without a secret of any length."""
        return map_strings(decode(encode(value)), self.text)

    def result(self, document: bytes) -> bytes:
        """Redact the strings of a JSON document. Gives the same object back if it was clean."""
        if not self._anchors:
            return document
        suspects = {
            secret: anchor.encode()
            for secret, anchor in self._anchors.items()
            if len(secret) >= MIN_LENGTH_IN_RESULTS and anchor.encode() in document
        }
        if not suspects:
            return document
        pattern, pieces, done = _pattern(list(suspects)), [], 0
        for start, end in sorted(
            {s for a in suspects.values() for s in _strings_with(a, document)}
        ):
            redacted, count = pattern.subn(MARKER, decode(document[start:end]))
            if count:
                pieces += [document[done:start], encode(redacted)]
                done = end
        return b"".join([*pieces, document[done:]]) if pieces else document


def _strings_with(anchor: bytes, document: bytes) -> Iterator[tuple[int, int]]:
    """Where the strings that hold `anchor` are. Parsing a large document would take far longer."""
    quotes = document.replace(b"\\\\", b"..").replace(b'\\"', b"..")  # each one left is a delimiter
    outside = 0
    while (found := document.find(anchor, outside)) >= 0:
        if quotes.count(b'"', outside, found) % 2:
            start, outside = quotes.rfind(b'"', 0, found), quotes.index(b'"', found) + 1
            yield start, outside
        elif (start := quotes.find(b'"', found)) >= 0:  # It is not in a string. Try the next one.
            outside = quotes.index(b'"', start + 1) + 1
            if anchor in document[start:outside]:
                yield start, outside
        else:
            return


def _replace(text: str, secrets: list[str]) -> str:
    return _pattern(secrets).sub(MARKER, text) if secrets else text


def _pattern(secrets: list[str]) -> re.Pattern[str]:
    longest_first = sorted(secrets, key=len, reverse=True)
    return re.compile("|".join("".join(map(_any_form, secret)) for secret in longest_first))


def _any_form(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    utf8, utf16 = (character.encode(name, "surrogatepass") for name in ("utf-8", "utf-16-be"))
    units = (utf16[i : i + 2].hex() for i in range(0, len(utf16), 2))
    escaped = [
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,8}}u{unit}" for unit in units),
        rf"\\{{1,8}}x{ord(character):02x}",
    ]
    if character in _SHORT_ESCAPES:
        escaped.append(rf"\\{{1,8}}{_SHORT_ESCAPES[character]}")
    if character == " ":
        escaped.append(r"\+|%2b")
    backslashes = r"\\{0,7}" if character in "\"'/\\" else ""
    return f"(?:(?i:{'|'.join(escaped)})|{backslashes}{re.escape(character)})"


def without_secret_fields(value: Any, schema: Any, root: Any = None) -> Any:
    """Redact what a JSON Schema marks as a secret, as pydantic's does for a `SecretStr`."""
    root = root or schema
    options = list(_alternatives(schema, root))
    if any(each.get("writeOnly") or each.get("format") == "password" for each in options):
        return MARKER
    if isinstance(value, dict):
        return {
            name: without_secret_fields(item, {"anyOf": [_field(o, name) for o in options]}, root)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [
            without_secret_fields(item, {"anyOf": [_item(o, place) for o in options]}, root)
            for place, item in enumerate(value)
        ]
    if isinstance(value, str) and any(each.keys() & _OF_A_CONTAINER for each in options):
        with suppress(ValueError):  # Some clients send an object or a list as its JSON.
            if isinstance(inner := decode(value), dict | list):
                return without_secret_fields(inner, schema, root)
    return value


def _field(schema: dict[str, Any], name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _item(schema: dict[str, Any], place: int) -> Any:
    of_a_tuple = schema.get("prefixItems", ())
    return of_a_tuple[place] if place < len(of_a_tuple) else schema.get("items")


def _alternatives(schema: Any, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        target = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
        for each in (target, *(o for k in ("anyOf", "oneOf", "allOf") for o in schema.get(k, ()))):
            yield from _alternatives(each, root)
