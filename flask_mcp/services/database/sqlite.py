"""Transactions on SQLite, the embedded default."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from typing import Any

from flask_mcp import concurrency
from flask_mcp.services.deadline import Deadline

_STEPS_BETWEEN_CHECKS = 20_000


def connect(path: str, seconds: float) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


class SQLite:
    name = "sqlite"

    def __init__(self, connection: sqlite3.Connection, deadline: Deadline) -> None:
        self.connection = connection
        self._deadline = deadline
        self.has_borrowed_state = connection.in_transaction
        # SQLite's own wait for a lock would also stop the greenlet that holds it.
        (self._busy_timeout,) = self._run("PRAGMA busy_timeout").fetchone()
        self._run("PRAGMA busy_timeout = 0")
        connection.set_progress_handler(lambda: monotonic() > deadline.at, _STEPS_BETWEEN_CHECKS)

    def begin(self, read_only: bool) -> None:
        self._run(f"PRAGMA query_only = {int(read_only)}")
        if not self.is_open():
            # A writer that takes its lock late can find that it may no longer have it.
            self.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Any:
        return self.statement(lambda: self._run(sql.replace("%s", "?"), parameters or ()))

    def cursor(self, guard: Callable[[type], type], *args: Any, **kwargs: Any) -> Any:
        return self.connection.cursor(
            guard(args[0] if args else kwargs.get("factory", sqlite3.Cursor))
        )

    def statement(self, run: Callable[[], Any]) -> Any:
        pause = 0.001
        while True:
            left = self._deadline.check()
            try:
                return run()
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                    raise
            concurrency.sleep(min(pause, left))
            pause = min(pause * 2, 0.02)

    def as_login_role(self) -> AbstractContextManager[object]:
        return nullcontext()

    def is_open(self) -> bool:
        return self.connection.in_transaction

    def is_aborted(self) -> bool:
        return False

    def is_lost(self) -> bool:
        return False

    def commit(self) -> None:
        self.execute("COMMIT")

    def rollback(self) -> None:
        self.connection.rollback()

    def interrupt(self) -> None:
        self.connection.interrupt()

    def finish(self) -> None:
        self.connection.set_progress_handler(None, 0)
        self.rollback()
        self._run("PRAGMA query_only = 0")
        self._run(f"PRAGMA busy_timeout = {int(self._busy_timeout)}")

    def _run(self, sql: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        cursor = self.connection.cursor()
        cursor.row_factory = None
        return cursor.execute(sql, parameters)
