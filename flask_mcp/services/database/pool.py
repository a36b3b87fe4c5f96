"""A connection pool that serves its waiters in order, for a bounded time."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.services.deadline import Deadline


class Pool:
    """psycopg2's pool raises instead of waiting, and importing SQLAlchemy's costs a worker 16 MB.

    A slot holds an idle connection, or `None` until one is needed.
    """

    def __init__(self, connect: Callable[[float], Any], size: int, timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._slots: list[Any] = [None] * size
        self._waiters: deque[_Waiter] = deque()

    def __del__(self) -> None:
        if os.getpid() == self._pid:  # In a forked child, these are the parent's.
            for connection in filter(None, self._slots):
                connection.close()

    @contextmanager
    def lease(self, deadline: Deadline) -> Iterator[Any]:
        connection = self._take(min(self._timeout, deadline.check()))
        try:
            if connection is None:
                connection = self._connect(min(self._timeout, deadline.check()))
            yield connection
        finally:
            self._give_back(None if getattr(connection, "closed", False) else connection)

    def _take(self, seconds: float) -> Any:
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
        self._give_back(waiter.slot)  # It was served just as it gave up.

    def _give_back(self, slot: Any) -> None:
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
