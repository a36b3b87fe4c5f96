"""Where an authorization code may be sent. Pure functions."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from flask_mcp.definitions.oauth import LOOPBACK

MAX_LENGTH = 1000

# RFC 3986 without "#". A browser reads a backslash or a space in its own way.
_URI = re.compile(r"([a-z][a-z0-9+.-]*):[\w\-.~:/?\[\]@!$&'()*+,;=%]+", re.ASCII)
_HTTPS = re.compile(r"https://([A-Za-z0-9_.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(?=[/?]|$)", re.ASCII)
_LOOPBACK = re.compile(rf"{LOOPBACK}(?=[/?]|$)", re.ASCII)
# What a browser handles itself, and so is no app's private scheme.
_NOT_AN_APPS = frozenset(
    {"javascript", "vbscript", "data", "blob", "file", "filesystem", "about", "view-source"}
    | {"ftp", "ws", "wss", "jar", "intent", "chrome", "mailto"}
)


def is_acceptable(uri: str) -> bool:
    found = _URI.fullmatch(uri) if len(uri) <= MAX_LENGTH else None
    if found is None:
        return False
    try:
        _ = urlsplit(uri).port
    except ValueError:
        return False
    if found[1] in ("http", "https"):
        return bool(_HTTPS.match(uri) or _LOOPBACK.match(uri))
    return found[1] not in _NOT_AN_APPS


def is_among(uri: str, registered: Iterable[str]) -> bool:
    """Exactly, but for the port of a loopback address, which a desktop app picks as it starts."""
    return is_acceptable(uri) and _without_port(uri) in map(_without_port, registered)


def web_host(uri: str) -> str | None:
    """The site that gets the code, or `None` if a program on the user's own device does."""
    found = _HTTPS.match(uri)
    return found[0].removeprefix("https://").lower() if found else None


def _without_port(uri: str) -> str:
    found = _LOOPBACK.match(uri)
    return f"http://{found[1]}{uri[found.end() :]}" if found else uri
