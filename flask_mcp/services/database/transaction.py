"""The one transaction of a call."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psycopg2

from flask_mcp.concurrency import at_home
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.server import OnBegin
from flask_mcp.services.database.dialect import Dialect
from flask_mcp.services.database.guard import ConnectionGuard
from flask_mcp.services.database.postgres import Postgres
from flask_mcp.services.database.sources import Source
from flask_mcp.services.database.sqlite import SQLite
from flask_mcp.services.deadline import Deadline
from flask_mcp.services.egress.sockets import sockets_allowed

_MAX_DEAD_CONNECTIONS = 100  # After a restart, every connection of a pool is dead.
_NO_LOCK = nullcontext()
_SAVEPOINT = "flask_mcp_checkpoint"


class Transaction:
    """Takes its connection on first use, and ends only through `commit` or `close`.

    For the code that it serves, `commit()` is a checkpoint and `rollback()` returns to the last
    one. So old code behaves as it always did, yet all of it is undone if the call fails.
    """

    def __init__(
        self,
        source: Source,
        deadline: Deadline,
        read_only: bool,
        on_begin: Sequence[OnBegin] = (),
        user: Any = None,
    ) -> None:
        self._source = source
        self._deadline = deadline
        self._read_only = read_only
        self._on_begin = on_begin
        self._user = user
        self._dialect: Dialect | None = None
        self._lease: AbstractContextManager[Any] | None = None
        self._guard: ConnectionGuard | None = None
        self._failure: BaseException | None = None
        self._ended = False
        self._has_checkpoint = False
        self._is_unchanged = True  # since the last checkpoint
        self._kept_callbacks = 0
        self._release_lock = threading.Lock() if deadline.cancellation else _NO_LOCK
        self.is_safe_to_repeat = False
        self.is_about_to_commit = False
        self.callbacks: list[Callable[[], object]] = []
        deadline.on_cancel(self._interrupt)

    @property
    def connection(self) -> ConnectionGuard:
        self._guard = self._guard or ConnectionGuard(self)
        self.dialect()
        return self._guard

    def dialect(self) -> Dialect:
        if self._failure is not None:
            raise self._failure
        if self._ended:
            raise RuntimeError("This connection belonged to a call that has ended.")
        return self._dialect or at_home(self._open)

    def run(self, statement: Callable[[], Any]) -> Any:
        """Run one of the tool's statements, and see that it leaves the transaction open."""
        dialect = self.dialect()
        self._is_unchanged = False
        try:
            return dialect.statement(statement)
        finally:
            if not dialect.is_open():
                self._failure = RuntimeError(
                    "A statement ended the call's transaction. Leave COMMIT and ROLLBACK out of "
                    "SQL scripts: the library ends the transaction when the tool returns."
                )

    def query(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        """The rows, if any, of a statement on the library's own tables."""
        with self._own_statement(sql, parameters) as cursor:
            return [] if cursor.description is None else list(cursor.fetchall())

    def change(self, sql: str, parameters: Sequence[Any] | None = None) -> int:
        """The number of rows that a statement on the library's own tables changed."""
        with self._own_statement(sql, parameters) as cursor:
            return int(cursor.rowcount)

    def checkpoint(self) -> None:
        if not (self._is_unchanged or self.is_about_to_commit):
            self._set_savepoint(self.dialect())
        self._kept_callbacks = len(self.callbacks)

    def undo(self) -> None:
        """Go back to the last checkpoint, with the read-only rule and `on_begin` still in force."""
        if self._is_unchanged or self._failure or self.dialect().is_lost():
            return
        dialect = self.dialect()
        del self.callbacks[self._kept_callbacks :]
        try:
            if self._has_checkpoint:
                dialect.execute(f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}")
            else:
                dialect.rollback()
                dialect.begin(self._read_only)
                at_home(self._set_up, dialect)
        except BaseException as error:
            self._failure = error
            raise
        self._is_unchanged = True

    def commit(self) -> None:
        if (dialect := self._dialect) is None:
            return
        if self._failure is not None:
            raise self._failure
        if dialect.is_lost():
            raise psycopg2.InterfaceError("The connection was lost before the commit.")
        if dialect.is_aborted():
            # PostgreSQL would answer this COMMIT with a silent rollback.
            raise RuntimeError(
                "The tool caught a database error and went on, but the error had aborted its "
                "transaction. Let it propagate, or use a savepoint."
            )
        try:
            dialect.commit()
        except psycopg2.Error as error:
            if dialect.is_lost() and not self._read_only:
                raise OutcomeUnknown(self.is_safe_to_repeat) from error
            raise

    def abandon(self) -> None:
        """Run nothing more. `close` undoes it all, so a `rollback()` meanwhile has no work."""
        self._ended = self._is_unchanged = True

    def close(self) -> None:
        """Roll back unless committed, and give the connection back."""
        self.abandon()
        self._guard = None
        if self._dialect is not None:
            at_home(self._release)

    def _open(self) -> Dialect:
        try:
            with sockets_allowed():
                dialect = self._begin_on_a_live_connection()
                self._set_up(dialect)
        except BaseException as error:
            # A tool that catches this must not get a connection that `on_begin` never saw.
            self._failure = error
            raise
        return dialect

    def _begin_on_a_live_connection(self) -> Dialect:
        """BEGIN doubles as the ping. No tool has used a connection that fails it."""
        attempts = _MAX_DEAD_CONNECTIONS
        while True:
            lease = self._source(self._deadline)
            connection = lease.__enter__()
            try:
                self._dialect = dialect = _dialect_for(connection, self._deadline)
            except BaseException:
                lease.__exit__(None, None, None)
                raise
            self._lease = lease
            try:
                dialect.begin(self._read_only)
                return dialect
            except psycopg2.Error:
                if not dialect.is_lost() or (attempts := attempts - 1) == 0:
                    raise
            self._release()

    def _set_up(self, dialect: Dialect) -> None:
        for hook in self._on_begin:
            hook(self.connection, self._user)
        if dialect.has_borrowed_state:
            self._set_savepoint(dialect)
        self._is_unchanged = True

    def _set_savepoint(self, dialect: Dialect) -> None:
        if self._has_checkpoint:
            dialect.execute(f"RELEASE SAVEPOINT {_SAVEPOINT}")
        dialect.execute(f"SAVEPOINT {_SAVEPOINT}")
        self._has_checkpoint = self._is_unchanged = True

    @contextmanager
    def _own_statement(self, sql: str, parameters: Sequence[Any] | None) -> Iterator[Any]:
        dialect = self.dialect()
        # The role that on_begin chose has no grants on our tables, and should need none.
        with dialect.as_login_role() if self._on_begin else nullcontext():
            yield self.run(lambda: dialect.execute(sql, parameters))

    def _interrupt(self) -> None:
        # Under the lock, so that it cannot hit the next call that uses this connection.
        with self._release_lock:
            if self._dialect is not None:
                self._dialect.interrupt()

    def _release(self) -> None:
        with self._release_lock:
            dialect, lease, self._dialect, self._lease = self._dialect, self._lease, None, None
        if dialect is None or lease is None:
            return
        try:
            dialect.finish()
        finally:
            try:
                lease.__exit__(None, None, None)
            except psycopg2.InterfaceError:
                pass  # A lender may try to commit a connection that is lost.
            except Exception:
                # The outcome is settled by now, and must be reported as it is.
                logging.getLogger("flask_mcp").exception("Giving a connection back failed.")


class OutcomeUnknown(LibraryError):
    def __init__(self, is_safe_to_repeat: bool) -> None:
        advice = (
            "Try again with the same key" if is_safe_to_repeat else "Check before you try again"
        )
        super().__init__(
            f"The connection was lost during the commit, so the outcome is unknown. {advice}.",
            code="OUTCOME_UNKNOWN",
            retryable=is_safe_to_repeat,
            severity="error",
        )


def _dialect_for(connection: Any, deadline: Deadline) -> Dialect:
    connection = getattr(connection, "dbapi_connection", connection)  # SQLAlchemy's wrapper
    if isinstance(connection, psycopg2.extensions.connection):
        return Postgres(connection, deadline)
    if isinstance(connection, sqlite3.Connection):
        return SQLite(connection, deadline)
    raise TypeError(
        f"The connection must be psycopg2's or sqlite3's, not {type(connection).__module__}'s. "
        "With SQLAlchemy, start the URL with postgresql+psycopg2://."
    )
