"""`ctx.db`: the driver's connection, except that the call decides when its transaction ends."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

from flask_mcp.services.database.drivers.base import OneStatement

if TYPE_CHECKING:
    from flask_mcp.services.database.transaction import Transaction

# What drivers and ORMs call as they go. None of it runs a statement.
_ONLY_LOOKS = frozenset(
    {"get_transaction_status", "get_parameter_status", "get_backend_pid", "fileno", "getlimit"}
    | {"escape", "literal", "row_factory", "cursor_factory", "server_cursor_factory"}
)


class ConnectionGuard:
    """Has the interface of the connection behind it. An ORM is given it in that one's place."""

    __slots__ = ("__weakref__", "_transaction")
    _transaction: "Transaction"

    def __init__(self, transaction: "Transaction") -> None:
        object.__setattr__(self, "_transaction", transaction)

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        transaction = self._transaction
        is_named = kwargs.get("name") or (args and isinstance(args[0], str))
        driver = transaction.begin() if is_named else transaction.driver
        cursor = driver.cursor(_guarded_cursor, *args, **kwargs)
        cursor._guard = self
        return cursor

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        """Run a statement on a new cursor and return that, as sqlite3 does."""
        cursor = self.cursor()
        cursor.execute(*args, **kwargs)
        return cursor

    def executemany(self, *args: Any) -> Any:
        cursor = self.cursor()
        cursor.executemany(*args)
        return cursor

    def commit(self) -> None:
        self._transaction.ask_to_commit()

    def rollback(self) -> None:
        self._transaction.ask_to_roll_back()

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
        driver = self._transaction.driver
        if name == "autocommit" and name in driver.refused and driver.database != "mysql":
            return self._transaction.autocommit  # PyMySQL's is a method.
        value = getattr(driver.connection, name)
        if callable(value) and name in driver.refused:
            raise _refusal(name)
        # A psycopg cursor that was built around the guard takes its lock first.
        if name == "lock" or (callable(value) and name not in _ONLY_LOOKS):
            self._transaction.expect_unseen_statements()
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._transaction.driver.refused:
            self._transaction.set_for_now(name, value)
        elif value != getattr(self, name):
            raise _refusal(name)


class _GuardedCursor:
    """Mixed into whichever cursor class the tool asks for."""

    _guard: ConnectionGuard

    @property
    def connection(self) -> Any:
        return self._guard

    def execute(self, query: Any, *args: Any, **kwargs: Any) -> Any:
        usual: Any = super()
        parameters = args[0] if args else kwargs.get("vars") or kwargs.get("params")
        run = OneStatement(usual.execute, query, *args, **kwargs)
        return self._run_sql(query, [parameters or kwargs.get("args")], run)

    def executemany(self, query: Any, rows: Iterable[Any], **kwargs: Any) -> Any:
        usual: Any = super()
        rows = list(rows)  # SQLite may have to try again.
        return self._run_sql(query, rows, partial(usual.executemany, query, rows, **kwargs))

    def callproc(self, name: Any, *args: Any) -> Any:
        usual: Any = super()
        return self._run_sql(f"CALL {name}()", (), partial(usual.callproc, name, *args))

    def executescript(self, script: str) -> None:
        raise _refusal("executescript")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()  # type: ignore[attr-defined]

    def _run_sql(self, query: Any, rows: Any, run: Callable[[], Any]) -> Any:
        return self._guard._transaction.run_sql(self, query, rows, run)


def unguarded(connection: Any) -> Any:
    is_guard = isinstance(connection, ConnectionGuard)
    return connection._transaction.driver.connection if is_guard else connection


@cache
def _guarded_cursor(usual: type) -> type:
    return type(usual.__name__, (_GuardedCursor, usual), {})


def _refusal(name: str) -> RuntimeError:
    return RuntimeError(
        f"`{name}` cannot be used inside a call, as it would end the call's transaction. "
        "Run single statements, and choose the isolation level with the tool's isolation=."
    )
