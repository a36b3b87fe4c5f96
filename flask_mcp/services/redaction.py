"""Take the secrets that one request knows out of whatever it says."""

import re
from typing import Any

from flask_mcp.definitions.encoding import decode, encode, map_strings

MARKER = "[redacted]"
MIN_LENGTH_IN_RESULTS = 8
"""A shorter secret, such as `1234`, is too likely to be part of real data."""

_UNCHANGED_BY_ESCAPING = re.compile(r"[A-Za-z0-9]+")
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
        suspects = [
            secret
            for secret, part in self._anchors.items()
            if len(secret) >= MIN_LENGTH_IN_RESULTS and part.encode() in document
        ]
        if not suspects or not _pattern(suspects).search(document.decode()):
            return document
        search = _pattern(suspects).sub
        return encode(map_strings(decode(document), lambda text: search(MARKER, text)))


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
