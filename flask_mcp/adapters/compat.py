"""All use of the private names of Flask and its extensions."""

from collections.abc import Callable
from typing import Any

from flask.globals import app_ctx, request_ctx

# The real objects, as each use of a proxy costs about a microsecond.
request_context: Callable[[], Any] = request_ctx._get_current_object  # type: ignore[attr-defined]
app_context: Callable[[], Any] = app_ctx._get_current_object  # type: ignore[attr-defined]


def session_of(context: Any) -> Any:
    """Without marking it as accessed, which would add `Vary: Cookie`."""
    return getattr(context, _session_attribute(context))


def replace_session(context: Any, session: Any) -> None:
    setattr(context, _session_attribute(context), session)


def log_in(g: Any, user: Any) -> None:
    """Make `user` Flask-Login's `current_user`, without a cookie or a signal."""
    g._login_user = user


def _session_attribute(context: Any) -> str:
    return "_session" if hasattr(context, "_session") else "session"  # from Flask 3.1.3 on
