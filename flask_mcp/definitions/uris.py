"""One URI has many spellings, and a client's URL library often picks another than ours."""

import re
import string
from typing import Any
from urllib.parse import quote, unquote

from flask_mcp import sdk

MAX_LENGTH = 65536  # The SDK's templates match no longer one.

_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_NEEDS_NO_ESCAPE = frozenset(string.ascii_letters + string.digits + "-._~")
_DELIMITERS = ":/?#[]@!$&'()*+,;=%"
_WEB_ORIGIN = re.compile(r"(https?://[^/?#]*)/?")


def normalised(uri: str) -> str:
    """The spelling that RFC 3986, section 6.2, compares URIs by."""
    if len(uri) > MAX_LENGTH:
        return uri
    scheme, colon, rest = _with_usual_escapes(uri).partition(":")
    uri = scheme.lower() + colon + rest
    origin = _WEB_ORIGIN.match(uri)
    return f"{origin[1].lower()}/{uri[origin.end() :]}" if origin else uri


def variables(template: sdk.UriTemplate, uri: str) -> dict[str, Any] | None:
    """The values that `uri` gives to the variables of a template, if it fits."""
    if len(uri) > MAX_LENGTH:
        return None
    if template.query_variable_names:
        uri = _with_usual_query(uri)
    found = template.match(uri)
    if found is None and (usual := normalised(uri)) != uri:
        found = template.match(usual)
    if found is None and "," in uri:  # A list is expanded with commas, at which the SDK stops.
        found = template.match(normalised(uri).replace(",", "%2C"))
    return found


def _with_usual_escapes(uri: str) -> str:
    def usual(escape: re.Match[str]) -> str:
        character = unquote(escape[0])
        return character if character in _NEEDS_NO_ESCAPE else escape[0].upper()

    return _ESCAPE.sub(usual, quote(uri, safe=_DELIMITERS))


def _with_usual_query(uri: str) -> str:
    """Read a query as a form encodes it: `+` is a space, and a list repeats its name."""
    path, mark, query = uri.partition("#")[0].partition("?")
    values: dict[str, list[str]] = {}
    for pair in query.replace("+", "%20").split("&"):
        name, _, value = pair.partition("=")
        values.setdefault(name, []).append(value)
    return (
        path + mark + "&".join(f"{name}={','.join(each)}" for name, each in values.items() if name)
    )
