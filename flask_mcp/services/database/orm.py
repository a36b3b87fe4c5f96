"""Make a SQLAlchemy scoped session work inside a call's transaction.

For the length of a call, the session's connection is built on the guard. The session then commits
and rolls back as it always does, and the guard makes checkpoints of that.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from sqlalchemy.engine import Connection
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.pool import StaticPool

from flask_mcp.services.database.transaction import Transaction


class _Registry:
    """Gives the call's session to every thread and app context that works for that call."""

    def __init__(self, usual: Any) -> None:
        self._usual = usual
        self.pinned: ContextVar[Session | None] = ContextVar("flask_mcp.session", default=None)

    def __call__(self) -> Any:
        session = self.pinned.get()
        return self._usual() if session is None else session

    def has(self) -> bool:
        return self.pinned.get() is not None or bool(self._usual.has())

    def clear(self) -> None:
        if self.pinned.get() is None:
            self._usual.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)


def adopt(scoped: Any) -> None:
    if not isinstance(scoped, scoped_session):
        raise TypeError("session= must be a scoped session, such as Flask-SQLAlchemy's db.session.")
    if not isinstance(scoped.registry, _Registry):
        scoped.registry = _Registry(scoped.registry)  # type: ignore[assignment]


def settle(session: Session) -> None:
    """Drop what the session began and loaded so far, and give its connection back."""
    session.rollback()
    session.expire_all()


class SessionBinding:
    """One session's part in one call."""

    def __init__(
        self, scoped: Any, session: Session, begin: Callable[[Any, bool], Transaction]
    ) -> None:
        self._scoped = scoped
        self._session = session
        self._begin = begin
        self._usual_bind = session.get_bind
        self._engine = self._usual_bind().engine
        self._connections: dict[Any, Connection] = {}
        self._other_binds = ExitStack()
        self._after_commit = session.dispatch.after_commit
        self._has_committed = False
        self.transaction = begin(self._engine, True)

    @contextmanager
    def bound(self) -> Iterator[None]:
        session: Any = self._session
        settle(session)
        pinned = self._scoped.registry.pinned
        token = pinned.set(session)
        session.get_bind, session.dispatch.after_commit = self._get_bind, self._defer
        # A view's teardown would otherwise detach the user, whom the outer request still needs.
        session.close = session.rollback
        try:
            yield
        except BaseException:
            self._discard()
            raise
        finally:
            del session.get_bind, session.close
            session.dispatch.after_commit = self._after_commit
            pinned.reset(token)
            self._other_binds.close()

    def flush(self) -> None:
        """Write what is pending, so that new rows have their ids before they are encoded."""
        self._session.flush()

    def prepare(self) -> None:
        """Let the session commit. Only the transaction's own commit is then left."""
        self.transaction.is_about_to_commit = True
        if self._session.in_transaction():
            self._session.commit()
        for connection in self._connections.values():
            connection.close()
        if self._has_committed:
            self.transaction.callbacks.insert(0, lambda: self._after_commit(self._session))

    def _get_bind(self, *args: Any, **kwargs: Any) -> Connection:
        engine = self._usual_bind(*args, **kwargs).engine
        if engine not in self._connections:
            # on_begin may read the user through this session, but nothing may be written before it.
            with self._session.no_autoflush:
                guard = self._transaction_for(engine).connection
            if engine not in self._connections:
                pool = StaticPool(lambda: guard, reset_on_return=None)
                self._connections[engine] = Connection(engine, pool.connect())
        return self._connections[engine]

    def _transaction_for(self, engine: Any) -> Transaction:
        if engine is self._engine:
            return self.transaction
        # Two databases cannot commit as one, so the other binds may only be read.
        other = self._begin(engine, False)
        self._other_binds.callback(other.close)
        return other

    def _defer(self, session: Session) -> None:
        self._has_committed = True

    def _discard(self) -> None:
        self.transaction.abandon()
        self._session.rollback()
        if self._has_committed:  # The session still believes in what it committed.
            self._session.expire_all()
            self._session.dispatch.after_rollback(self._session)
