"""All use of the private names of Flask, werkzeug and Flask's extensions, in every version."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import flask.globals
from flask import Flask, Response

# From Flask 3.2 on, one context holds both the app and the request.
_HAS_ONE_CONTEXT = "request_ctx" not in vars(flask.globals)


def _getter(proxy: Any) -> Callable[[], Any]:
    getter: Callable[[], Any] = proxy._get_current_object
    return getter


# These give the real objects, as each use of a proxy costs about a microsecond.
app_context = _getter(flask.globals.app_ctx)
request_context = app_context if _HAS_ONE_CONTEXT else _getter(flask.globals.request_ctx)


@contextmanager
def fresh_request(app: Flask, environ: dict[str, Any], session: Any = None) -> Iterator[Any]:
    """Enter a request with a `g` and a teardown of its own, also from inside another one."""
    own_g = nullcontext() if _HAS_ONE_CONTEXT else app.app_context()
    context = app.request_context(environ)
    replace_session(context, session)  # The app opens one only if there is none.
    with own_g, context:
        yield context


def full_dispatch(app: Flask, context: Any) -> Response:
    """Run the current request's hooks and its view."""
    return app.full_dispatch_request(*([context] if _HAS_ONE_CONTEXT else []))


def session_of(context: Any) -> Any:
    """Without marking it as accessed, which would add `Vary: Cookie`."""
    return context._session if hasattr(context, "_session") else context.session


def replace_session(context: Any, session: Any) -> None:
    """`session` is a read-only property from Flask 3.1.3 on."""
    setattr(context, "_session" if hasattr(context, "_session") else "session", session)


def log_in(g: Any, user: Any) -> None:
    """Make `user` Flask-Login's `current_user`, without a cookie or a signal."""
    g._login_user = user


def behind_a_proxy(value: Any) -> Any:
    """The object that a proxy such as `current_user` stands for. Any other is given back."""
    return value._get_current_object() if hasattr(value, "_get_current_object") else value


def converters_of(rule: Any) -> dict[str, Any]:
    """Those of a URL rule's variables, in its host as well as in its path."""
    converters: dict[str, Any] = rule._converters
    return converters
