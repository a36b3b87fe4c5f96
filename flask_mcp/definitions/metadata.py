"""`meta=` and `icons=`: what a server tells the client's program, and not its model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mcp_types import SERVER_INFO_META_KEY, Icon
from pydantic import ValidationError

from flask_mcp.definitions.values.encoding import decode, encode

Meta = Mapping[str, Any]
Icons = str | Sequence[str | Icon | Mapping[str, Any]]

_OPENING = b'{"_meta":{'
_OURS_TO_SET = (SERVER_INFO_META_KEY, "flask-mcp/")


def checked_meta(meta: Meta | None) -> dict[str, Any] | None:
    """A copy in its wire form, or `None` if there is nothing in it."""
    if not (members := _members(meta)):
        return None
    try:
        return dict(decode(encode(members)))
    except TypeError as error:
        raise TypeError(f"meta= must be JSON. {error}") from None


def checked_icons(icons: Icons | None) -> list[dict[str, Any]] | None:
    several = [icons] if isinstance(icons, str | Icon | Mapping) else icons or ()
    return [_icon(each) for each in several] or None


def with_meta(result: bytes, meta: Meta | None, scrub: Callable[[bytes], bytes]) -> bytes:
    """Put `_meta` first in an encoded result, where `join_meta` finds it without parsing."""
    if not (members := _members(meta)):
        return result
    return b"".join((b'{"_meta":', scrub(encode(members)), b",", memoryview(result)[1:]))


def join_meta(fields: dict[str, Any], result: bytes) -> bytes:
    """If both halves of a result have a `_meta`, move that of `fields` into the encoded one."""
    if not result.startswith(_OPENING) or not (ours := fields.pop("_meta", None)):
        return result
    return b"".join((_OPENING, encode(ours)[1:-1], b",", memoryview(result)[len(_OPENING) :]))


def _members(meta: Meta | None) -> dict[str, Any]:
    if meta is None:
        return {}
    if not isinstance(meta, Mapping) or not all(isinstance(key, str) for key in meta):
        raise TypeError("meta= must be a dict whose keys are strings.")
    # A result that is passed on from another server has these, and they are not true of this one.
    return {key: value for key, value in meta.items() if not key.startswith(_OURS_TO_SET)}


def _icon(given: Any) -> dict[str, Any]:
    try:
        icon = Icon.model_validate(
            {"src": given} if isinstance(given, str) else given, extra="forbid"
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(
            f"Bad icon: {'.'.join(map(str, problem['loc'])) or 'its type'}: {problem['msg']}. "
            "Give a URL, or a dict of src and any of mimeType, sizes and theme."
        ) from None
    if not icon.src.lower().startswith(("https://", "http://", "data:")):
        raise ValueError(
            f"A client cannot load the icon {icon.src[:80]!r}. Give a full https: or data: URL."
        )
    return icon.model_dump(by_alias=True, exclude_none=True)
