"""Paged lists of what a caller may see, joined from entries that were encoded once."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from mcp_types import INVALID_PARAMS

from flask_mcp import sdk
from flask_mcp.call import access
from flask_mcp.definitions.operations import Kind, Operation
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.transport.bridge.dispatch import Dispatch
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.methods.calls import complete_result

FIELDS: dict[Kind, str] = {
    "tool": "tools",
    "resource": "resources",
    "template": "resourceTemplates",
    "prompt": "prompts",
}
_FRESH_FOR_MS = 60_000


def _list(kind: Kind, dispatch: Dispatch, params: dict[str, Any]) -> dict[str, Any]:
    exchange = dispatch.exchange
    catalog, cursor = exchange.runtime.server.catalog, params.get("cursor")
    named, size = catalog.by_kind[kind], exchange.runtime.settings.page_size
    kept = catalog.pages.get((kind, size, cursor))
    is_narrowed = exchange.requester.caller.read_only
    if kept is None or kept[0] is not named or is_narrowed:
        is_personal = is_narrowed or any(each.visible is not None for each in named.values())
        kept = (named, *_page(kind, exchange, named.values(), cursor, is_personal))
        if not is_personal:
            catalog.pages[kind, size, cursor] = kept
    return complete_result(dispatch, dict(kept[1]), kept[2])


def _page(
    kind: Kind, exchange: Exchange, all: Iterable[Operation], cursor: str | None, is_personal: bool
) -> tuple[dict[str, Any], bytes]:
    server, size = exchange.runtime.server, exchange.runtime.settings.page_size
    listed = in_order([each for each in all if access.is_visible(each, exchange.requester)], server)
    start = _position(cursor, len(listed), size)
    fields: dict[str, Any] = {
        FIELDS[kind]: [],
        "ttlMs": _FRESH_FOR_MS,
        # A shared cache may serve a public list to anyone, with or without a token.
        "cacheScope": "public" if server.public and not is_personal else "private",
    }
    if start + size < len(listed):
        fields["nextCursor"] = str(start + size)
    entries = b",".join([each.encoded_listing for each in listed[start : start + size]])
    return fields, b'{"%b":[%b]}' % (FIELDS[kind].encode(), entries)


def in_order(operations: list[Operation], server: ServerDefinition) -> list[Operation]:
    """The `always_on` tools come first, and stay even past the cap."""
    cap = server.max_tools if operations and operations[0].kind == "tool" else None
    first = [each for each in operations if each.always_on]
    rest = [each for each in operations if not each.always_on] if first else operations
    return first + rest[: None if cap is None else max(0, cap - len(first))]


def _position(cursor: str | None, length: int, size: int) -> int:
    if not cursor:
        return 0
    if cursor in map(str, range(0, length + 1, size)):
        return int(cursor)
    raise sdk.MCPError(INVALID_PARAMS, "Invalid cursor")


tools = partial(_list, "tool")
resources = partial(_list, "resource")
templates = partial(_list, "template")
prompts = partial(_list, "prompt")
