"""Getting along with what a host app already has: sessions, Flask-Login, CSRF, Flask-SQLAlchemy."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from flask import Flask, got_request_exception, has_app_context

from flask_mcp.adapters import compat, json_provider, passage, users
from flask_mcp.call.requester import Requester
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.users import Caller
from flask_mcp.definitions.values import foreign
from flask_mcp.services.host import Errand, Host

foreign.last_resorts.append(json_provider.as_the_app_would)


class FlaskHost(Host):
    """What the layers below may ask of the app, without importing Flask."""

    def __init__(self, app: Flask) -> None:
        self.app = app

    def orm_session(self) -> Any:
        scoped = getattr(self.app.extensions.get("sqlalchemy"), "session", None)
        return scoped if hasattr(scoped, "registry") else None

    def notes(self) -> dict[str, Any]:
        notes: dict[str, Any] = vars(compat.app_context().g)
        return notes

    def context(self) -> AbstractContextManager[object]:
        is_inside = has_app_context() and compat.app_context().app is self.app
        return nullcontext() if is_inside else self.app.app_context()

    def remember(self, server: ServerDefinition, caller: Caller) -> Any:
        return users.remember(self.app, server, caller)

    def run_errand(self, errand: Errand) -> None:
        passage.run_errand(self.app, errand)

    def is_debugging(self) -> bool:
        return bool(self.app.debug)

    def report(self, exception: BaseException) -> None:
        app = self.app
        got_request_exception.send(app, _async_wrapper=app.ensure_sync, exception=exception)


def secret_keys(app: Flask) -> list[str | bytes]:
    fallbacks = app.config.get("SECRET_KEY_FALLBACKS") or ()
    return [app.secret_key, *fallbacks] if app.secret_key else []


def ignore_cookies(app: Flask, request_context: Any) -> None:
    """The token alone decides: the request gets an empty session that is never saved."""
    null_session = app.session_interface.null_session_class
    if app.secret_key or not isinstance(compat.session_of(request_context), null_session):
        compat.replace_session(request_context, _scratch_session(null_session)())


def show_caller(app: Flask, g: Any, requester: Requester) -> None:
    user = requester.caller.user
    vars(g).update(mcp_user=user, mcp_session_id=requester.session_id, mcp_logger=requester.logger)
    if (login_manager := users.login_manager(app)) is not None:
        compat.log_in(g, login_manager.anonymous_user() if user is None else user)


def exempt_from_csrf(app: Flask, view: Callable[..., Any]) -> None:
    """A forged request cannot carry a bearer token, and cookies count for nothing here."""
    if (csrf := app.extensions.get("csrf")) is not None:
        csrf.exempt(view)


def pass_csrf(app: Flask, g: Any, request: Any) -> None:
    """Give one internal request a real CSRF token. Its view stays guarded for all others."""
    g.csrf_valid = True
    is_guarded = request.method in app.config.get("WTF_CSRF_METHODS", ())
    if is_guarded and "csrf" in app.extensions and app.secret_key:
        from flask_wtf.csrf import generate_csrf

        for header in app.config["WTF_CSRF_HEADERS"]:
            request.environ[environ_key(header)] = generate_csrf()
        request.environ["HTTP_REFERER"] = request.url_root


def environ_key(header: str) -> str:
    return "HTTP_" + header.upper().replace("-", "_")


@cache
def _scratch_session(null_session: type) -> type:
    """Flask never saves a null session. Unlike its own, this one can be written to."""
    writes = ("__setitem__", "__delitem__", "clear", "pop", "popitem", "update", "setdefault")
    return type("ScratchSession", (null_session,), {name: getattr(dict, name) for name in writes})
