"""SQLite, through the standard library."""

import os
import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Self

from flask_mcp import concurrency
from flask_mcp.services.database import statements
from flask_mcp.services.database.drivers.base import Driver, Failure, Guard
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.statements import FLAGS, Effect
from flask_mcp.services.deadline import Deadline

_STEPS_BETWEEN_CHECKS = 20_000
_STALL = 0.4  # seconds. SQLite cannot say who waits, so a shorter stall is sat out.
_FAILURES: dict[str, Failure] = {
    "SQLITE_INTERRUPT": "timeout",
    "SQLITE_CANTOPEN": "outage",
    "SQLITE_BUSY": "outage",
    "SQLITE_BUSY_SNAPSHOT": "conflict",
    "SQLITE_READONLY": "read only",
}
_COMMENT_OR_QUOTED = re.compile(
    r"""(--[^\n]*|/\*.*?(?:\*/|\Z)|\ufeff)|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?""", FLAGS
)
# A pragma takes effect as it is compiled, so also under EXPLAIN. These only name what to read.
_CHANGES_THE_CONNECTION = re.compile(
    r"[\s;]*(?:EXPLAIN\s+(?:QUERY\s+PLAN\s+)?)?(?:ATTACH|DETACH|PRAGMA\b(?!\s*(?:(?:\w+|\?)\s*\.\s*)?"
    r"(?:(?:table|index)_(?:x?info|list)|foreign_key_(?:list|check)|(?:integrity|quick)_check)\s*\()"
    r"[^=(]*[=(])",
    FLAGS,
)
_MAY_CHANGE_IT = re.compile("PRAGMA|TACH", FLAGS)
_MAY_LEAVE_SOMETHING = re.compile(r"\b(?:TEMP|TEMPORARY|ATTACH)\b", FLAGS)
# For each thing that outlives a transaction, the statement that ends it.
_LEFTOVERS = """
    SELECT printf('DROP %s IF EXISTS temp."%w"', type, name) FROM sqlite_temp_master
        WHERE name NOT LIKE 'sqlite%'
    UNION ALL SELECT printf('DETACH "%w"', name) FROM pragma_database_list WHERE seq > 1"""


class SQLite(Driver):
    database = "sqlite"
    can_defer_commits = True
    holds_our_tables = True
    refused = frozenset({"autocommit", "isolation_level", "executescript", "deserialize"})

    def __init__(self, connection: Any, deadline: Deadline, *, is_ours: bool = False) -> None:
        super().__init__(connection, deadline, is_ours=is_ours)
        self._pragmas: tuple[int, int] | None = None
        self._patience: float | None = None
        self._leftovers: set[Any] | None = None
        # From Python 3.12, such a connection is never without a transaction.
        self._is_always_open = getattr(connection, "autocommit", None) is False

    @classmethod
    def connect(cls, url: str, seconds: float) -> sqlite3.Connection:
        connection = sqlite3.connect(url, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    @staticmethod
    def failure_of(error: BaseException) -> Failure | None:
        if str(error).startswith("no such table"):
            return "no table"
        return _FAILURES.get(getattr(error, "sqlite_errorname", ""))

    def place(self) -> str | None:
        """The file's real path, if there is a file."""
        file: str = self._run("PRAGMA database_list").fetchone()[2]
        return os.path.realpath(file) if file else None

    def begin(self, rules: Rules, savepoint: str | None, *, autocommit: bool = False) -> bool:
        if self._pragmas is None:
            self._take_over()
        self._run(f"PRAGMA query_only = {int(rules.read_only)}")
        if savepoint is not None:
            # Having read, it holds a lock for which the present writer may be waiting.
            self._patience = monotonic() + (self._pragmas or (0,))[0] / 1000
            self.execute(f"SAVEPOINT {savepoint}")
        elif not autocommit:
            self._patience = None
            # A writer that takes its lock late can find that it may no longer have it.
            self.execute("BEGIN" if rules.read_only else "BEGIN IMMEDIATE")
        return savepoint is not None

    def commit(self, *, is_last: bool = False) -> None:
        """A COMMIT that waits for readers bars new ones, so it must not need the hub to go on."""
        if not self.is_open():
            return
        if self._pragmas is None:
            self._take_over()
        if concurrency.under_gevent():
            with suppress(sqlite3.ProgrammingError):  # It is bound to the thread that made it.
                concurrency.aside(self._commit_when_free, hold=0.001)
                return
        self._commit_when_free()

    def rollback(self, *, is_last: bool = False) -> None:
        if self.is_open():
            self._run("ROLLBACK")

    def finish(self, *, keep_open: bool) -> None:
        if self.is_lost():
            return
        self.connection.set_progress_handler(None, 0)
        if not keep_open:
            self.rollback()
        if self._pragmas is not None:
            self._run(f"PRAGMA busy_timeout = {self._pragmas[0]}")
            self._run(f"PRAGMA query_only = {self._pragmas[1]}")
        if self._leftovers is not None:
            for (statement,) in set(self._run(_LEFTOVERS)) - self._leftovers:
                self._run(statement)
        if self._is_always_open and not self.is_open():
            self._run("BEGIN")

    def is_open(self) -> bool:
        return not self.is_lost() and bool(self.connection.in_transaction)

    def is_lost(self) -> bool:
        try:
            return self.connection.total_changes is None
        except sqlite3.ProgrammingError:  # It was closed.
            return True

    def drop_idle_transaction(self) -> None:
        if self._is_always_open:
            self.rollback()

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Any:
        return self.statement(partial(self._run, sql.replace("%s", "?"), parameters or ()))

    def cursor(self, guard: Guard, *args: Any, **kwargs: Any) -> Any:
        usual = args[0] if args else kwargs.get("factory", sqlite3.Cursor)
        return self.connection.cursor(guard(usual))

    def effect_of(self, cursor: Any, query: Any, parameters: Any, rules: Rules) -> Effect:
        if rules.read_only and _MAY_CHANGE_IT.search(query):
            if _CHANGES_THE_CONNECTION.match(_bare(query)):
                raise statements.not_read_only()
        elif self._leftovers is None and _MAY_LEAVE_SOMETHING.search(query):
            self._leftovers = set(self._run(_LEFTOVERS))
        return statements.effect_of(query, _bare, rules.read_only)

    def statement(self, run: Callable[[], Any]) -> Any:
        pause = 0.001
        while True:
            left = self.deadline.check()
            try:
                return run()
            except sqlite3.OperationalError as error:
                is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
                if not is_busy or monotonic() > (self._patience or self.deadline.at + 1):
                    raise
            concurrency.sleep(min(pause, left))
            pause = min(pause * 2, 0.02)

    def interrupt(self) -> None:
        with suppress(sqlite3.ProgrammingError):
            self.connection.interrupt()

    @classmethod
    def in_the_way(cls, suspended: Sequence[Self], seconds: float) -> list[Self]:
        return [each for each in suspended if each.is_open()] if seconds > _STALL else []

    def give_way(self) -> None:
        self._run("ROLLBACK")

    def _take_over(self) -> None:
        (busy_timeout,), (query_only,) = (
            self._run(f"PRAGMA {name}").fetchone() for name in ("busy_timeout", "query_only")
        )
        self._pragmas = (int(busy_timeout), int(query_only))
        # SQLite's own wait for a lock would also stop the greenlet that holds it.
        self._run("PRAGMA busy_timeout = 0")
        at = self.deadline.at
        self.connection.set_progress_handler(lambda: monotonic() > at, _STEPS_BETWEEN_CHECKS)

    def _commit_when_free(self) -> None:
        self._run(f"PRAGMA busy_timeout = {int(self.deadline.check() * 1000)}")
        try:
            self._run("COMMIT")
        finally:
            self._run("PRAGMA busy_timeout = 0")

    def _run(self, sql: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        cursor: sqlite3.Cursor = self.connection.cursor()
        cursor.row_factory = None
        return cursor.execute(sql, parameters)


def _bare(sql: str) -> str:
    return _COMMENT_OR_QUOTED.sub(lambda found: " " if found[1] else " ? ", sql)
