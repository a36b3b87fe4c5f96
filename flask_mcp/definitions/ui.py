"""`ui=`: a tool's link to the page that shows its results, as MCP Apps defines it."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.schemas.signatures import Signature

EXTENSION = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"
SCHEME = "ui://"

# Clients look for these in the page's `_meta.ui`, and ignore them in a tool's.
_OF_THE_PAGE = ("csp", "permissions", "domain", "prefersBorder")


@dataclass(frozen=True)
class Link:
    uri: str
    template: str | None
    """The Jinja template that is served at `uri`, unless a resource of the developer's is."""
    settings: dict[str, Any]
    """The `_meta.ui` of that template's resource."""


def link(
    ui: str | None, listing: dict[str, Any], signature: Signature, powers: Powers
) -> Link | None:
    """Read a tool's `ui=`, and write it into the `_meta` of the tool's listing."""
    if ui is None:
        return None
    if not isinstance(ui, str) or not ui or (":" in ui and not ui.startswith(SCHEME)):
        raise signature.unusable(f"ui= takes a template's name or a {SCHEME} URI, not {ui!r}")
    meta = listing["_meta"] = listing["_meta"] or {}
    own = meta.setdefault("ui", {})
    if not isinstance(own, dict) or "resourceUri" in own:
        raise signature.unusable("with ui=, meta['ui'] must be a dict that has no resourceUri")
    settings = {key: own.pop(key) for key in _OF_THE_PAGE if key in own}
    template = None if ui.startswith(SCHEME) else ui
    if settings and template is None:
        raise signature.unusable(
            f"clients ignore a tool's {min(settings)}. Move it to meta= of the resource {ui!r}"
        )
    own["resourceUri"] = f"{SCHEME}{powers.id}/{quote(template)}" if template else ui
    return Link(own["resourceUri"], template, settings)


def usual_mime_type(uri: str) -> str | None:
    return MIME_TYPE if uri.startswith(SCHEME) else None
