"""A connection pool that is shared fairly among users, who wait for it for a bounded time."""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from flask_mcp.concurrency import NoTurn, Shares, Turn
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.services.deadline import Deadline

_SPARE = 3


class PoolTimeout(LibraryError):
    """By this name it is known as an outage, so a token that it kept from being read gets a 503."""

    def __init__(self, fix: str) -> None:
        message = "The server is busy: no database connection came free. Try again."
        super().__init__(message, code="DATABASE_BUSY", retryable=True, data=fix)


def most_connections(size: int) -> int:
    """With those that a pool of this size opens only for users whom others have crowded out."""
    return size + min(size, _SPARE)


class Pool:
    """psycopg2's pool raises instead of waiting, and importing SQLAlchemy's costs a worker 16 MB.

    A slot holds an idle connection, or `None` until one is needed. The library's own statements,
    whose deadline names no user, count as one more user.
    """

    def __init__(
        self, connect: Callable[[float], Any], size: int, most: int, timeout: float
    ) -> None:
        self._connect = connect
        self._timeout = timeout
        self._shares = Shares(size, most - size)
        self._slots: list[Any] = [None] * most
        weakref.finalize(self, _close, self._slots, os.getpid())

    def take(self, deadline: Deadline) -> tuple[Any, Callable[[bool], None]]:
        """A connection, and its way back, which is told whether it is fit for further use."""
        try:
            turn = self._shares.take(deadline.whose, min(self._timeout, deadline.check()))
        except NoTurn:
            raise PoolTimeout("The pool is exhausted. See MCP_DATABASE_POOL_SIZE.") from None
        try:
            connection = self._slots.pop() or self._connect(min(self._timeout, deadline.check()))
        except BaseException:
            self._give_back(turn, None, True)
            raise
        return connection, partial(self._give_back, turn, connection)

    def _give_back(self, turn: Turn, connection: Any, is_fit: bool) -> None:
        if not is_fit:
            with suppress(Exception):
                connection.close()
        self._slots.append(connection if is_fit else None)
        self._shares.give_back(turn)


def _close(slots: list[Any], opened_in: int) -> None:
    if os.getpid() == opened_in:  # In a forked child, these are the parent's.
        for connection in filter(None, slots):
            connection.close()
