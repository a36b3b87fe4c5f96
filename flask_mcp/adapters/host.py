"""Getting along with what a host app already has: sessions, Flask-Login, CSRF, Flask-SQLAlchemy."""

from collections.abc import Callable
from functools import cache
from typing import Any

from flask import Flask
from flask.globals import app_ctx

from flask_mcp.call.scope import Scope
from flask_mcp.services.database import Host


class FlaskHost(Host):
    def __init__(self, app: Flask) -> None:
        self._app = app

    def session(self) -> Any:
        scoped = getattr(self._app.extensions.get("sqlalchemy"), "session", None)
        return scoped if hasattr(scoped, "registry") else None

    def notes(self) -> dict[str, Any]:
        return vars(app_ctx.g)


def secret_keys(app: Flask) -> list[str | bytes]:
    fallbacks = app.config.get("SECRET_KEY_FALLBACKS") or ()
    return [app.secret_key, *fallbacks] if app.secret_key else []


def ignore_cookies(app: Flask, request_context: Any) -> None:
    """The token alone decides: the request gets an empty session that is never saved."""
    name = "_session" if hasattr(request_context, "_session") else "session"  # Flask 3.1.3 on
    null_session = app.session_interface.null_session_class
    if app.secret_key or not isinstance(getattr(request_context, name), null_session):
        setattr(request_context, name, _scratch_session(null_session)())


def show_caller(app: Flask, g: Any, scope: Scope) -> None:
    user = scope.caller.user
    g.mcp_user, g.mcp_session_id, g.mcp_logger = user, scope.session_id, scope.logger
    if (login_manager := getattr(app, "login_manager", None)) is not None:
        g._login_user = login_manager.anonymous_user() if user is None else user


def exempt_from_csrf(app: Flask, view: Callable[..., Any]) -> None:
    """A forged request cannot carry a bearer token, and cookies count for nothing here."""
    if (csrf := app.extensions.get("csrf")) is not None:
        csrf.exempt(view)


def pass_csrf(app: Flask, g: Any, environ: dict[str, Any], base_url: str) -> None:
    """Give one internal request a real CSRF token. Its view stays guarded for all others."""
    g.csrf_valid = True
    if "csrf" in app.extensions and app.secret_key:
        from flask_wtf.csrf import generate_csrf

        for header in app.config["WTF_CSRF_HEADERS"]:
            environ["HTTP_" + header.upper().replace("-", "_")] = generate_csrf()
        environ["HTTP_REFERER"] = base_url


@cache
def _scratch_session(null_session: type) -> type:
    """Flask never saves a null session. Unlike its own, this one can be written to."""
    writes = ("__setitem__", "__delitem__", "clear", "pop", "popitem", "update", "setdefault")
    return type("ScratchSession", (null_session,), {name: getattr(dict, name) for name in writes})
