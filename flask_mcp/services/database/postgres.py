"""Transactions on a psycopg2 connection."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import psycopg2
from psycopg2 import extensions

from flask_mcp import concurrency
from flask_mcp.services.database.watchdog import watchdog
from flask_mcp.services.deadline import Deadline

_GRACE = 2  # seconds past the deadline in which the server may still answer
_TIME_TO_END = 5  # seconds that a COMMIT or a ROLLBACK gets, however late it starts

# What a tool left in the session must not reach the next user. psycopg2 needs ISO dates.
# This commits on its own, as a tool could not set the isolation level after a DISCARD.
_FORGET_LAST_CALL = (
    "BEGIN; RESET ROLE; RESET ALL; SET DateStyle TO ISO; "
    "CLOSE ALL; DISCARD TEMP; DISCARD SEQUENCES; COMMIT; "
)

_cancel_threads = concurrency.NativeThreads(4)


class OwnConnection(extensions.connection):
    """A connection of our own pool, whose session nobody else has set up."""


def connect(dsn: str, seconds: float) -> OwnConnection:
    defaults = {"connect_timeout": max(2, math.ceil(seconds)), "keepalives_idle": 30}
    options: dict[str, Any] = defaults | extensions.parse_dsn(dsn)
    # With a wait callback, libpq ignores connect_timeout.
    silent = psycopg2.OperationalError("The database did not answer the connection in time.")
    with concurrency.greenlet_timeout(seconds, silent):
        connection: OwnConnection = psycopg2.connect(connection_factory=OwnConnection, **options)
    # We then send BEGIN ourselves, in one round trip with the settings that follow it.
    connection.autocommit = True
    return connection


class Postgres:
    name = "postgresql"

    def __init__(self, connection: extensions.connection, deadline: Deadline) -> None:
        self.connection = connection
        self._deadline = deadline
        self._was_autocommit = connection.autocommit
        self._limit = 0.0
        self.has_borrowed_state = self.is_open()
        self._watch = watchdog().watch(connection, deadline.at + _GRACE)

    def begin(self, read_only: bool) -> None:
        if self.connection.autocommit and not self.is_open():
            start = _FORGET_LAST_CALL if type(self.connection) is OwnConnection else ""
            start += "BEGIN READ ONLY; " if read_only else "BEGIN; "
        else:
            start = "SET TRANSACTION READ ONLY; " if read_only else ""
        limit = self._new_limit()
        idle = f"SET LOCAL idle_in_transaction_session_timeout = {int(self._limit * 1000) + 1000}"
        self.execute(f"{start}{limit}; {idle}")

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Any:
        cursor = extensions.cursor(self.connection)  # plain, whatever the app's cursor_factory
        cursor.execute(sql, parameters)
        return cursor

    def cursor(self, guard: Callable[[type], type], *args: Any, **kwargs: Any) -> Any:
        options: Any = (
            dict(zip(("name", "cursor_factory", "withhold"), args, strict=False)) | kwargs
        )
        usual: Any = options.get("cursor_factory") or self.connection.cursor_factory
        if options.get("name") and self.connection.autocommit:
            # psycopg2 makes a server-side cursor only in a transaction that it began itself.
            self.connection.autocommit = False
            self.execute(self._new_limit())
        return self.connection.cursor(
            **options | {"cursor_factory": guard(usual or extensions.cursor)}
        )

    def statement(self, run: Callable[[], Any]) -> Any:
        # statement_timeout counts from the start of each statement, so it must shrink as we go.
        stale_by = self._limit - self._deadline.check()
        if stale_by > min(1, self._limit / 10) and not self.is_aborted():
            self.execute(self._new_limit())
        return run()

    @contextmanager
    def as_login_role(self) -> Iterator[None]:
        chosen = self.execute(
            "SELECT current_setting('role'), current_setting('search_path')"
        ).fetchone()
        self.execute("SET LOCAL role TO DEFAULT; SET LOCAL search_path TO DEFAULT")
        try:
            yield
        finally:
            if not (self.is_lost() or self.is_aborted()):  # Any rollback restores them too.
                back = "SELECT set_config('role', %s, true), set_config('search_path', %s, true)"
                self.execute(back, chosen)

    def is_open(self) -> bool:
        return self.connection.get_transaction_status() != extensions.TRANSACTION_STATUS_IDLE

    def is_aborted(self) -> bool:
        return self.connection.get_transaction_status() == extensions.TRANSACTION_STATUS_INERROR

    def is_lost(self) -> bool:
        return bool(self.connection.closed)

    def commit(self) -> None:
        self._end("COMMIT", self.connection.commit)

    def rollback(self) -> None:
        self._end("ROLLBACK", self.connection.rollback)

    def interrupt(self) -> None:
        with suppress(psycopg2.Error):
            _cancel_threads.run(self.connection.cancel)  # It opens a socket, and blocks on it.

    def finish(self) -> None:
        try:
            self._wait_for_stray_query()
            if self.is_open() or self.connection.status == extensions.STATUS_BEGIN:
                self.rollback()
            if self.connection.autocommit != self._was_autocommit:
                self.connection.autocommit = self._was_autocommit
        except BaseException as error:
            self.connection.close()  # The server then rolls back, and no pool lends it again.
            if not isinstance(error, psycopg2.Error):
                raise
        finally:
            self._watch.end()

    def _wait_for_stray_query(self) -> None:
        """A greenlet that the tool left running holds a lock on which the worker would freeze."""
        while self.connection.get_transaction_status() == extensions.TRANSACTION_STATUS_ACTIVE:
            self._watch.until = 0
            concurrency.sleep(0.01)

    def _end(self, sql: str, through_psycopg2: Callable[[], None]) -> None:
        self._watch.until = max(self._watch.until, monotonic() + _TIME_TO_END)
        if self.connection.status == extensions.STATUS_BEGIN:
            through_psycopg2()
        else:
            self.execute(sql)

    def _new_limit(self) -> str:
        self._limit = self._deadline.check()
        return f"SET LOCAL statement_timeout = {math.ceil(self._limit * 1000)}"
