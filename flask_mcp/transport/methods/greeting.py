"""The server's own `meta=` and `icons=`, which a client gets once, as it connects."""

from typing import Any

from mcp_types import SERVER_INFO_META_KEY

from flask_mcp.definitions.server import ServerDefinition

METHODS = ("initialize", "server/discover")


def introduce(server: ServerDefinition, result: dict[str, Any]) -> None:
    """The SDK would repeat the icons in every 2026 reply, and a `data:` URL can be large."""
    meta = result.get("_meta", {})
    if server.icons and (info := result.get("serverInfo") or meta.get(SERVER_INFO_META_KEY)):
        info["icons"] = server.icons
    if server.meta:
        result["_meta"] = {**server.meta, **meta}
