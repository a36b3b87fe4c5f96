"""psycopg 3."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import psycopg
from psycopg import conninfo, rows, waiting

from flask_mcp.services.database.drivers.base import CursorProxy, Failure, Guard
from flask_mcp.services.database.drivers.postgres import Postgres


class Psycopg(Postgres):
    refused = frozenset(
        {"autocommit", "isolation_level", "read_only", "deferrable", "tpc_begin", "tpc_commit"}
        | {"set_autocommit", "set_isolation_level", "set_read_only", "set_deferrable"}
    )

    @staticmethod
    def options_in(url: str) -> dict[str, Any]:
        return dict(conninfo.conninfo_to_dict(url))

    @staticmethod
    def open(options: dict[str, Any]) -> Any:
        # Prepared statements would not outlive the reset between two calls.
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options)

    @staticmethod
    def failure_of(error: BaseException) -> Failure | None:
        if state := getattr(error, "sqlstate", None):
            return Postgres.failure_in_state(state, error)
        return "outage" if isinstance(error, psycopg.OperationalError) else None

    @staticmethod
    def execute_in_place(connection: Any, sql: str, parameters: Sequence[Any] | None) -> Any:
        # The server binds parameters only to single statements.
        cursor = psycopg.ClientCursor(connection, row_factory=rows.tuple_row)
        cursor.execute(sql, parameters, prepare=False)
        while cursor.nextset():
            pass
        return cursor

    @staticmethod
    def is_cooperative() -> bool:
        """psycopg waits in Python if gevent had patched the process when it was imported."""
        return waiting.wait is not getattr(waiting, "wait_c", None)

    @staticmethod
    def is_own_error(error: BaseException) -> bool:
        return isinstance(error, psycopg.Error)

    def options(self) -> dict[str, Any]:
        return {**self.connection.info.get_parameters(), "password": self.connection.info.password}

    def cursor(self, guard: Guard, *args: Any, **kwargs: Any) -> Any:
        kind = _ServerSide if args or kwargs.get("name") else _Cursor
        return guard(kind)(self.connection.cursor(*args, **kwargs))

    def as_text(self, cursor: Any, query: Any) -> str:
        if isinstance(query, str | bytes):
            return query.decode("latin-1") if isinstance(query, bytes) else query
        return psycopg.ClientCursor(self.connection).mogrify(query)

    def as_sent(self, cursor: Any, query: Any, parameters: Any) -> str:
        if hasattr(cursor, "mogrify"):
            return str(cursor.mogrify(query, parameters))
        return self.as_text(cursor, query)

    def take_notifications(self) -> bool:
        return bool(list(self.connection.notifies(timeout=0)))

    def _end_through_driver(self, command: str) -> None:
        self.wait_for(getattr(self.connection, command.lower()))


class _Cursor(CursorProxy):
    """These two run their statement later, in the tool's own time. It is still looked at first."""

    _run_sql: Any

    def copy(self, statement: Any, params: Any = None, **options: Any) -> Any:
        self._run_sql(self._filled_in(statement, params), (), lambda: None)
        return self._cursor.copy(statement, params, **options)

    def stream(self, query: Any, params: Any = None, **options: Any) -> Any:
        self._run_sql(query, [params], lambda: None)
        return self._cursor.stream(query, params, **options)

    def _filled_in(self, statement: Any, params: Any) -> str:
        return psycopg.ClientCursor(self._cursor.connection).mogrify(statement, params)


class _ServerSide(_Cursor):
    """A named cursor runs its query as its rows are fetched."""

    def fetchone(self) -> Any:
        return self._run_sql("SELECT", (), self._cursor.fetchone)

    def fetchmany(self, size: int = 0) -> Any:
        return self._run_sql("SELECT", (), partial(self._cursor.fetchmany, size))

    def fetchall(self) -> Any:
        return self._run_sql("SELECT", (), self._cursor.fetchall)

    def __iter__(self) -> Any:
        while found := self.fetchmany(self._cursor.itersize):
            yield from found
