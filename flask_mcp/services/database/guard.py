"""`ctx.db`: the driver's connection, except that it cannot end the call's transaction."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol, Self

from psycopg2.sql import Composable

from flask_mcp.services.database.dialect import Dialect
from flask_mcp.services.database.statements import transaction_control

_WOULD_END_THE_TRANSACTION = {"autocommit", "isolation_level", "readonly", "deferrable"} | {
    "set_session", "set_isolation_level", "set_client_encoding", "reset", "executescript",
}  # fmt: skip


class Guarded(Protocol):
    def dialect(self) -> Dialect: ...
    def run(self, statement: Callable[[], Any]) -> Any: ...
    def checkpoint(self) -> None: ...
    def undo(self) -> None: ...


class ConnectionGuard:
    """Has the interface of the psycopg2 or sqlite3 connection behind it."""

    __slots__ = ("_transaction",)
    _transaction: Guarded

    def __init__(self, transaction: Guarded) -> None:
        object.__setattr__(self, "_transaction", transaction)

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        cursor = self._transaction.dialect().cursor(_guarded_cursor, *args, **kwargs)
        cursor._guard = self
        return cursor

    def execute(self, *args: Any) -> Any:
        """Run a statement on a new cursor and return that, as sqlite3 does."""
        cursor = self.cursor()
        cursor.execute(*args)
        return cursor

    def executemany(self, *args: Any) -> Any:
        cursor = self.cursor()
        cursor.executemany(*args)
        return cursor

    def commit(self) -> None:
        self._transaction.checkpoint()

    def rollback(self) -> None:
        self._transaction.undo()

    def close(self) -> None:
        """The library gives the connection back when the call ends."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.commit()
        else:
            self.rollback()

    def __getattr__(self, name: str) -> Any:
        if name == "autocommit":
            return False
        value = getattr(self._transaction.dialect().connection, name)
        if callable(value) and name in _WOULD_END_THE_TRANSACTION:
            raise _refusal(name)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _WOULD_END_THE_TRANSACTION:
            setattr(self._transaction.dialect().connection, name, value)
        elif value != getattr(self, name):
            raise _refusal(name)


class _GuardedCursor:
    """Mixed into whichever cursor class the tool asks for."""

    _guard: ConnectionGuard

    @property
    def connection(self) -> Any:
        # `sql.Literal` hands this to C code that takes only the real type, to quote with it.
        if sys._getframe(1).f_globals.get("__name__") == "psycopg2.sql":
            return self._guard._transaction.dialect().connection
        return self._guard

    def execute(self, query: Any, *args: Any, **kwargs: Any) -> Any:
        return self._run_sql("execute", query, *args, **kwargs)

    def executemany(self, query: Any, rows: Any) -> Any:
        return self._run_sql("executemany", query, list(rows))  # SQLite may have to try again

    def callproc(self, *args: Any) -> Any:
        return self._run("callproc", *args)

    def copy_expert(self, *args: Any, **kwargs: Any) -> Any:
        return self._run("copy_expert", *args, **kwargs)

    def copy_from(self, *args: Any, **kwargs: Any) -> Any:
        return self._run("copy_from", *args, **kwargs)

    def executescript(self, script: str) -> None:
        raise _refusal("executescript")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()  # type: ignore[attr-defined]

    def _run_sql(self, method: str, query: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(query, Composable):
            query = query.as_string(self)  # type: ignore[arg-type]
        control = transaction_control(query.decode("latin-1") if type(query) is bytes else query)
        if control is None:
            return self._run(method, query, *args, **kwargs)
        if control != "begin":
            getattr(self._guard, control)()
        return None

    def _run(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._guard._transaction.run(partial(getattr(super(), method), *args, **kwargs))


@cache
def _guarded_cursor(usual: type) -> type:
    return type(usual.__name__, (_GuardedCursor, usual), {})


def _refusal(name: str) -> RuntimeError:
    return RuntimeError(
        f"`{name}` cannot be used inside a call, as it would end the call's transaction. "
        "Run single statements, and set the isolation level with SET TRANSACTION."
    )
