"""Paged lists of what a caller may see, joined from entries that were encoded once."""

from functools import partial
from typing import Any

from mcp_types import INVALID_PARAMS

from flask_mcp import sdk
from flask_mcp.call import access
from flask_mcp.definitions.operations import Kind, Operation
from flask_mcp.definitions.server import Server
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.handlers import complete_result

FIELDS: dict[Kind, str] = {
    "tool": "tools",
    "resource": "resources",
    "template": "resourceTemplates",
    "prompt": "prompts",
}
_FRESH_FOR_MS = 60_000


def _list(kind: Kind, exchange: Exchange, params: dict[str, Any]) -> dict[str, Any]:
    server, size = exchange.runtime.server, exchange.runtime.settings.page_size
    everything = server.catalog.by_kind[kind].values()
    listed = [
        each for each in everything if each.visible is None or access.is_visible(each, exchange)
    ]
    listed = in_order(listed, server)
    start = _position(params.get("cursor"), len(listed))
    entries = b",".join([each.encoded_listing for each in listed[start : start + size]])
    # A shared cache may serve a public list to anyone, with or without a token.
    is_public = server.public and all(each.visible is None for each in everything)
    fields: dict[str, Any] = {
        FIELDS[kind]: [],
        "ttlMs": _FRESH_FOR_MS,
        "cacheScope": "public" if is_public else "private",
    }
    if start + size < len(listed):
        fields["nextCursor"] = str(start + size)
    return complete_result(exchange, fields, b'{"%b":[%b]}' % (FIELDS[kind].encode(), entries))


def in_order(operations: list[Operation], server: Server) -> list[Operation]:
    """The `always_on` tools come first, and stay even past the cap."""
    cap = server.max_tools if operations and operations[0].kind == "tool" else None
    first = [each for each in operations if each.always_on]
    rest = [each for each in operations if not each.always_on] if first else operations
    return first + rest[: None if cap is None else max(0, cap - len(first))]


def _position(cursor: str | None, length: int) -> int:
    if not cursor:
        return 0
    if len(cursor) < 10 and cursor.isdecimal() and int(cursor) <= length:
        return int(cursor)
    raise sdk.MCPError(INVALID_PARAMS, "Invalid cursor")


tools = partial(_list, "tool")
resources = partial(_list, "resource")
templates = partial(_list, "template")
prompts = partial(_list, "prompt")
