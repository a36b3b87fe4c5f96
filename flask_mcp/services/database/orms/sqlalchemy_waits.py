"""Keep a session's reads around a call, such as the token's, from stopping a gevent worker."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from flask_mcp.services.database import drivers

IsTheSessions = Callable[[Any], bool]

in_request: ContextVar[IsTheSessions | None] = ContextVar("flask_mcp.waits", default=None)
"""Set during an MCP request under gevent. It tells the connections of that request's session."""


def on_checkout(raw: Any, pooled: Any) -> None:
    """What is set on `pooled` lasts until the connection goes back to its pool."""
    is_the_sessions = in_request.get()
    if is_the_sessions and (yielding := drivers.for_connection(raw).yielding(raw)):
        methods = _Methods(raw, pooled, yielding, is_the_sessions)
        pooled.cursor, pooled.rollback = methods.cursor, methods.rollback


class _Methods:
    """Any other connection may be shared between requests, and must not be left half used."""

    _may_yield = False

    def __init__(
        self, raw: Any, pooled: Any, yielding: Any, is_the_sessions: IsTheSessions
    ) -> None:
        self._raw = raw
        self._pooled = weakref.proxy(pooled)  # A cycle would keep a dropped one from its pool.
        self._yielding = yielding
        self._is_the_sessions = is_the_sessions

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or in_request.get() is not self._is_the_sessions:
            return self._pooled.dbapi_connection.cursor(*args, **kwargs)
        self._may_yield = self._may_yield or self._is_the_sessions(self._raw)
        return self._chosen().cursor()

    def rollback(self) -> None:
        self._chosen().rollback()

    def _chosen(self) -> Any:
        usual = self._pooled.dbapi_connection  # During a call, that is the guard.
        return self._yielding if self._may_yield and usual is self._raw else usual
