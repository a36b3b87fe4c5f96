"""A connection pool that serves its waiters in order, for a bounded time."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from flask_mcp import concurrency
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.services.deadline import Deadline


class Pool:
    """psycopg2's pool raises instead of waiting, and importing SQLAlchemy's costs a worker 16 MB.

    A slot holds an idle connection, or `None` until one is needed.
    """

    def __init__(self, connect: Callable[[float], Any], size: int, timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._lock = concurrency.brief_lock()
        self._slots: list[Any] = [None] * size
        self._waiters: deque[_Waiter] = deque()
        weakref.finalize(self, _close, self._slots, os.getpid())

    def take(self, deadline: Deadline) -> Any:
        connection = self._take_slot(min(self._timeout, deadline.check()))
        try:
            return connection or self._connect(min(self._timeout, deadline.check()))
        except BaseException:
            self.give_back(None)
            raise

    def _take_slot(self, seconds: float) -> Any:
        with self._lock:
            if self._slots:
                return self._slots.pop()
            waiter = _Waiter()
            self._waiters.append(waiter)
        try:
            if waiter.served.acquire(timeout=seconds):
                return waiter.slot
            raise LibraryError(
                "The server is busy: no database connection came free. Try again.",
                code="DATABASE_BUSY",
                retryable=True,
                data="The pool is exhausted. See MCP_DATABASE_POOL_SIZE.",
            )
        except BaseException:
            self._stop_waiting(waiter)
            raise

    def _stop_waiting(self, waiter: "_Waiter") -> None:
        with self._lock:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
                return
        self.give_back(waiter.slot)  # It was served just as it gave up.

    def give_back(self, slot: Any) -> None:
        """Take a connection back, or `None` in place of one that is no more."""
        with self._lock:
            if self._waiters:
                waiter = self._waiters.popleft()
                waiter.slot = slot
                waiter.served.release()
            else:
                self._slots.append(slot)


class _Waiter:
    def __init__(self) -> None:
        self.slot: Any = None
        self.served = threading.Lock()
        self.served.acquire()


def _close(slots: list[Any], opened_in: int) -> None:
    if os.getpid() == opened_in:  # In a forked child, these are the parent's.
        for connection in filter(None, slots):
            connection.close()
