"""Keep a session's queries around a call, such as the token's, from stopping a gevent worker."""

import math
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from sqlalchemy.pool import NullPool, QueuePool

from flask_mcp.services.database import drivers
from flask_mcp.services.database.watchdog import watchdog
from flask_mcp.services.deadline import Deadline

IsTheSessions = Callable[[Any], bool]

_WATCH = "flask_mcp.watch"

in_request: ContextVar[IsTheSessions | None] = ContextVar("flask_mcp.waits", default=None)
"""Set during an MCP request under gevent. It tells the connections of that request's session."""


def on_checkout(pool: Any, raw: Any, record: Any, pooled: Any) -> None:
    """What is set on `pooled` lasts until the connection goes back to its pool."""
    is_the_sessions = in_request.get()
    # The other kinds of pool lend one connection to many.
    if is_the_sessions is None or not isinstance(pool, QueuePool | NullPool):
        return
    if (kind := drivers.for_connection(raw)).waits_for_ever_in_c():
        on_return(raw, record)  # A checkout is tried again if a listener finds it dead.
        driver = kind(raw, Deadline(math.inf))
        # The request may be suspended with a hook's locks, before its call has joined and after.
        record.record_info[_WATCH] = watchdog().watch(driver)
        if (yielding := driver.yielding()) is not None:
            methods = _Methods(raw, pooled, yielding, is_the_sessions)
            pooled.cursor, pooled.rollback = methods.cursor, methods.rollback


def on_return(raw: Any, record: Any) -> None:
    if record is not None and (watch := record.record_info.pop(_WATCH, None)) is not None:
        watch.end()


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
