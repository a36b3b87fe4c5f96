"""What a transaction needs of one borrowed connection, whichever driver made it."""

import os
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, ClassVar, Literal, Self

from flask_mcp.services.database import statements
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.statements import Effect
from flask_mcp.services.deadline import Deadline

Failure = Literal["conflict", "timeout", "outage", "read only", "no table", "late isolation"]
Guard = Callable[[type], type]
"""Derives from a cursor class the one that a tool gets."""

_WRITES = re.compile(
    r"(?:\A|;)\s*(?:INSERT|UPDATE|DELETE|MERGE|REPLACE|TRUNCATE|CREATE|ALTER|DROP|GRANT|COMMIT)\b",
    statements.FLAGS,
)


class ConnectionFailed(OSError):
    """The database cannot be reached, as found by us and not by its driver."""


class OneStatement(partial[Any]):
    """A call of a driver that sends a single statement, as against a COPY or an `executemany`."""


class Driver:
    """Any PEP 249 connection. That gives too little to put a commit off, so commits are real.

    The drivers that we know override what they can do better.
    """

    database: ClassVar[str] = "other"
    can_defer_commits: ClassVar[bool] = False
    holds_our_tables: ClassVar[bool] = False
    refused: ClassVar[frozenset[str]] = frozenset()
    """What a tool may not call or set on the connection, as it would end the transaction."""

    is_spoiled = False
    """Whether the connection has state of the tool's that only closing it will clear."""
    has_writes_at_stake = False

    def __init__(self, connection: Any, deadline: Deadline, *, is_ours: bool = False) -> None:
        self.connection = connection
        self.deadline = deadline
        self.is_ours = is_ours

    @classmethod
    def connect(cls, url: str, seconds: float) -> Any:
        """A connection for our own pool."""
        raise NotImplementedError

    @classmethod
    def connect_through(cls, connect: Callable[[], Any], seconds: float) -> Any:
        """Open a connection with `connect`, within `seconds` where that can be enforced."""
        return connect()

    @classmethod
    def dedicate(cls, connection: Any) -> Any:
        """Make a connection that an ORM opened fit for our own pool."""
        connection.commit()  # what its connect events set
        return connection

    @staticmethod
    def failure_of(error: BaseException) -> Failure | None:
        return "outage" if isinstance(error, ConnectionFailed) else None

    @classmethod
    def waits_for_ever_in_c(cls) -> bool:
        """Whether a wait for a lock would stop a gevent worker, with no time limit."""
        return False

    def yielding(self) -> Any:
        """A `cursor` and a `rollback` for the app that let other greenlets run, or `None`."""

    def place(self) -> object:
        """Equal for two connections only if they are to the same database, as the same user."""
        return object()

    # The transaction

    def begin(self, rules: Rules, savepoint: str | None, *, autocommit: bool = False) -> bool:
        """Put the rules in force. In a transaction that is open, do so after `savepoint`.

        Says whether that transaction had written before.
        """
        if savepoint is not None:
            self.set_savepoint(savepoint)
        return savepoint is not None

    def commit(self, *, is_last: bool = False) -> None:
        self.connection.commit()

    def rollback(self, *, is_last: bool = False) -> None:
        self.connection.rollback()

    def set_savepoint(self, name: str, *, replacing: bool = False) -> None:
        if replacing:
            self.release(name)
        self.execute(f"SAVEPOINT {name}")

    def roll_back_to(self, name: str, *, release: bool = False) -> None:
        self.execute(f"ROLLBACK TO SAVEPOINT {name}")
        if release:
            self.release(name)

    def release(self, name: str) -> None:
        self.execute(f"RELEASE SAVEPOINT {name}")

    def hand_back(self, name: str) -> None:
        """Keep what was done since a savepoint, in a transaction that goes on without us."""
        self.release(name)

    def finish(self, *, keep_open: bool) -> None:
        """Roll back what is uncommitted, unless `keep_open`. Leave the rest as it was lent."""
        if not keep_open:
            self.rollback(is_last=True)

    def is_open(self) -> bool | None:
        """`None` if the driver cannot tell."""
        return None

    def is_aborted(self) -> bool:
        return False

    def is_lost(self) -> bool:
        return False

    def has_written(self) -> bool | None:
        """Whether the open transaction has, if the database can tell."""
        return None

    def drop_idle_transaction(self) -> None:
        """End the empty one that some drivers always have open, as there is nothing to join."""

    # Statements

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Any:
        """Run one of the library's statements, written with `%s`, and give its cursor."""
        cursor = self.connection.cursor()
        cursor.execute(sql)  # Only savepoints get here, so the style of parameters is no matter.
        return cursor

    def cursor(self, guard: Guard, *args: Any, **kwargs: Any) -> Any:
        return guard(CursorProxy)(self.connection.cursor(*args, **kwargs))

    def effect_of(self, cursor: Any, query: Any, parameters: Any, rules: Rules) -> Effect:
        """Look at one of the tool's statements before it runs. Raises if it must not."""
        if rules.read_only and _WRITES.search(str(query)):
            raise statements.not_read_only()
        return Effect(None, statements.may_write(str(query)))

    def statement(self, run: Callable[[], Any]) -> Any:
        """Run one of the tool's statements within the call's deadline."""
        self.deadline.check()
        return run()

    def as_owner(self, settings: Sequence[str] | None) -> AbstractContextManager[object]:
        """Set aside the role and the search path that the app chose, for `settings` or none."""
        return nullcontext()

    # From other threads

    def interrupt(self) -> None:
        """Stop the running statement."""

    def cut(self) -> None:
        """End any wait for the server, at the price of the connection."""

    @classmethod
    def in_the_way(cls, suspended: Sequence[Self], seconds: float) -> list[Self]:
        """Those whose locks keep this gevent worker waiting. It has stood still for `seconds`."""
        return []

    def give_way(self) -> None:
        """Drop the transaction's locks."""
        self.cut()


class CursorProxy:
    """For a driver whose functions do not insist on a cursor of their own type."""

    def __init__(self, cursor: Any) -> None:
        vars(self)["_cursor"] = cursor

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return self._instead_of_cursor(self._cursor.execute(*args, **kwargs))

    def executemany(self, *args: Any, **kwargs: Any) -> Any:
        return self._instead_of_cursor(self._cursor.executemany(*args, **kwargs))

    def callproc(self, *args: Any) -> Any:
        return self._cursor.callproc(*args)

    def __iter__(self) -> Any:
        return iter(self._cursor)

    def __next__(self) -> Any:
        return next(self._cursor)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_guard":
            vars(self)[name] = value
        else:
            setattr(self._cursor, name, value)

    def _instead_of_cursor(self, result: Any) -> Any:
        return self if result is self._cursor else result


def shut_down(descriptor: Callable[[], int]) -> None:
    """Close a driver's socket for both sides. It may be gone already."""
    # The type that gevent never patches, as this runs on a native thread.
    with suppress(Exception):
        end = socket.SocketType(fileno=os.dup(descriptor()))
        try:
            end.shutdown(socket.SHUT_RDWR)
        finally:
            end.close()
