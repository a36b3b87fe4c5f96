"""OAuth in a Flask app. Authlib is imported only when it is on."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from flask.blueprints import BlueprintSetupState

from flask_mcp.adapters.oauth.authority import Authority


def add_routes(
    authority: Authority,
    state: BlueprintSetupState,
    path: str,
    entries: dict[str, Callable[[Any], Any]],
    visit: Callable[[Any], Any],
) -> None:
    if find_spec("authlib") is None:
        raise ImportError("oauth= needs Authlib. Install Flask-MCP with its `oauth` extra.")
    from flask_mcp.adapters.oauth.routes import Routes

    Routes(authority, state, entries, visit).add_all(path)
