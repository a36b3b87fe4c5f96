"""psycopg2, the default driver."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import psycopg2
from psycopg2 import extensions
from psycopg2.sql import Composable

from flask_mcp import concurrency
from flask_mcp.services.database import statements
from flask_mcp.services.database.drivers import psycopg2_waits
from flask_mcp.services.database.drivers.base import Failure, Guard, OneStatement
from flask_mcp.services.database.drivers.postgres import Postgres
from flask_mcp.services.deadline import Deadline


class Psycopg2(Postgres):
    refused = frozenset(
        {"autocommit", "isolation_level", "readonly", "deferrable", "reset", "set_session"}
        | {"set_isolation_level", "set_client_encoding", "tpc_begin", "tpc_commit"}
    )

    def __init__(self, connection: Any, deadline: Deadline, *, is_ours: bool = False) -> None:
        super().__init__(connection, deadline, is_ours=is_ours)
        self._notices = list(connection.notices) if type(connection.notices) is list else None
        self._is_stock = psycopg2_waits.is_stock(type(connection))

    @staticmethod
    def options_in(url: str) -> dict[str, Any]:
        return dict(extensions.parse_dsn(url))

    @staticmethod
    def open(options: dict[str, Any]) -> Any:
        connection = psycopg2.connect(**options)
        connection.autocommit = True
        return connection

    @staticmethod
    def failure_of(error: BaseException) -> Failure | None:
        if state := getattr(error, "pgcode", None):
            return Postgres.failure_in_state(state, error)
        lost = isinstance(error, psycopg2.OperationalError) or type(error) is psycopg2.DatabaseError
        closed = isinstance(error, psycopg2.InterfaceError) and "connection" in str(error)
        return "outage" if lost or closed else None

    @staticmethod
    def execute_in_place(connection: Any, sql: str, parameters: Sequence[Any] | None) -> Any:
        cursor = extensions.cursor(connection)
        cursor.execute(sql, parameters)
        return cursor

    @staticmethod
    def is_cooperative() -> bool:
        return extensions.get_wait_callback() is not None

    @staticmethod
    def is_own_error(error: BaseException) -> bool:
        return isinstance(error, psycopg2.Error)

    def yielding(self) -> Any:
        kinds = (type(self.connection), self.connection.cursor_factory)
        return _Yielding(self) if kinds == (extensions.connection, None) else None

    def options(self) -> dict[str, Any]:
        return {**self.connection.info.dsn_parameters, "password": self.connection.info.password}

    def cursor(self, guard: Guard, *args: Any, **kwargs: Any) -> Any:
        options: Any = dict(zip(("name", "cursor_factory", "withhold"), args, strict=False))
        options |= kwargs
        usual = options.get("cursor_factory") or self.connection.cursor_factory or extensions.cursor
        self._is_stock &= psycopg2_waits.is_stock(usual)
        if options.get("name") and self.connection.autocommit:
            # psycopg2 makes a server-side cursor only in a transaction that it began itself.
            self.connection.autocommit = False
            self.execute("SELECT")
        extra = _ServerSide if options.get("name") else _Copying
        return self.connection.cursor(**options | {"cursor_factory": _mixed(extra, guard(usual))})

    def as_text(self, cursor: Any, query: Any) -> str:
        if isinstance(query, Composable):
            return query.as_string(self.connection)
        return query.decode("latin-1") if isinstance(query, bytes) else str(query)

    def as_sent(self, cursor: Any, query: Any, parameters: Any) -> str:
        return self.as_text(cursor, extensions.cursor(self.connection).mogrify(query, parameters))

    def take_notifications(self) -> bool:
        self.connection.poll()
        found = bool(self.connection.notifies)
        self.connection.notifies.clear()
        return found

    def finish(self, *, keep_open: bool) -> None:
        super().finish(keep_open=keep_open)
        if self._notices is not None:
            self.connection.notices[:] = self._notices
        if self.is_ours:
            self.connection.notifies.clear()

    def _beside_greenlets(self, run: Callable[[], Any], hold: float) -> Any:
        if type(run) is OneStatement and self._is_stock and concurrency.is_alone(may_wait=not hold):
            return psycopg2_waits.cooperatively(self.connection, run, hold)
        return super()._beside_greenlets(run, hold)

    def _end_through_driver(self, command: str) -> None:
        if self.connection.status == extensions.STATUS_BEGIN:
            self.wait_for(OneStatement(getattr(self.connection, command.lower())))
        else:
            self.execute(command)

    def _must_end(self) -> bool:
        return self.is_open() or self.connection.status == extensions.STATUS_BEGIN


class _Yielding:
    """The queries of a token loader or a hook wait as a tool's do, and are otherwise untouched."""

    def __init__(self, driver: Psycopg2) -> None:
        self._driver, driver.serves_hooks = driver, True

    def cursor(self) -> Any:
        cursor = self._driver.connection.cursor(cursor_factory=_YieldingCursor)
        cursor.driver = self._driver
        return cursor

    def rollback(self) -> None:
        connection = self._driver.connection
        if connection.status == extensions.STATUS_BEGIN and concurrency.is_alone():
            psycopg2_waits.cooperatively(connection, connection.rollback)
        else:
            connection.rollback()


class _YieldingCursor(extensions.cursor):
    driver: Psycopg2

    def execute(self, query: Any, vars: Any = None) -> None:
        self.driver.has_writes_at_stake |= type(query) is not str or statements.may_write(query)
        self.driver.wait_for(OneStatement(super().execute, query, vars))

    def executemany(self, query: Any, vars_list: Any) -> None:
        self.driver.has_writes_at_stake = True
        self.driver.wait_for(partial(super().executemany, query, vars_list))


class _Copying:
    """The ways to run SQL that only psycopg2's cursors have. It is mixed into a guarded one."""

    _guard: Any
    _run_sql: Any

    @property
    def connection(self) -> Any:
        # `sql.Literal` hands this to C code that takes only the real type, to quote with it.
        if sys._getframe(1).f_globals.get("__name__") == "psycopg2.sql":
            return self._guard._transaction.driver.connection
        return self._guard

    def copy_expert(self, sql: Any, *args: Any, **kwargs: Any) -> Any:
        return self._run_sql(sql, (), partial(self._usual("copy_expert"), sql, *args, **kwargs))

    def copy_from(self, *args: Any, **kwargs: Any) -> Any:
        return self._run_sql("COPY", (), partial(self._usual("copy_from"), *args, **kwargs))

    def copy_to(self, *args: Any, **kwargs: Any) -> Any:
        return self._run_sql("SELECT", (), partial(self._usual("copy_to"), *args, **kwargs))

    def _usual(self, method: str) -> Any:
        return getattr(super(), method)


class _ServerSide(_Copying):
    """A named cursor runs its query as its rows are fetched."""

    itersize: int

    def fetchone(self) -> Any:
        return self._run_sql("SELECT", (), self._usual("fetchone"))

    def fetchmany(self, *args: Any, **kwargs: Any) -> Any:
        return self._run_sql("SELECT", (), partial(self._usual("fetchmany"), *args, **kwargs))

    def fetchall(self) -> Any:
        return self._run_sql("SELECT", (), self._usual("fetchall"))

    def __iter__(self) -> Iterator[Any]:
        while rows := self.fetchmany(self.itersize):
            yield from rows


@cache
def _mixed(extra: type, guarded: type) -> type:
    return type(guarded.__name__, (extra, guarded), {})
