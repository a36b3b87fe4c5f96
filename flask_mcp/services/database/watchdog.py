"""Ends the wait on a database server that has gone silent.

`statement_timeout` needs a server that still answers, and libpq has no read timeout.
"""

import os
import socket
from contextlib import suppress
from time import monotonic

import psycopg2
from psycopg2 import extensions

from flask_mcp import concurrency

_TICK = 0.5


class Watch:
    __slots__ = ("_dog", "connection", "until")

    def __init__(self, dog: "Watchdog", connection: extensions.connection, until: float) -> None:
        self._dog = dog
        self.connection = connection
        self.until = until

    def end(self) -> None:
        # Under the lock, so that a connection is never cut once it is back in its pool.
        with self._dog.lock:
            self._dog.watches.discard(self)


class Watchdog:
    """One thread for the worker, which runs only while there are transactions to watch."""

    def __init__(self) -> None:
        self.lock = concurrency.brief_lock()
        self.watches: set[Watch] = set()
        self._running = False

    def watch(self, connection: extensions.connection, until: float) -> Watch:
        watch = Watch(self, connection, until)
        with self.lock:
            self.watches.add(watch)
            must_start, self._running = not self._running, True
        if must_start:
            concurrency.spawn(self._patrol)
        return watch

    def _patrol(self) -> None:
        while True:
            concurrency.sleep(_TICK)
            with self.lock:
                for watch in [each for each in self.watches if each.until < monotonic()]:
                    self.watches.discard(watch)
                    _cut(watch.connection)
                if not self.watches:
                    self._running = False
                    return


def _cut(connection: extensions.connection) -> None:
    with (
        suppress(OSError, psycopg2.Error),
        socket.socket(fileno=os.dup(connection.fileno())) as end,
    ):
        end.shutdown(socket.SHUT_RDWR)


watchdog = concurrency.PerProcess(Watchdog)
