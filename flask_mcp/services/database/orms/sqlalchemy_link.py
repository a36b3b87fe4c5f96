"""A SQLAlchemy session inside a call. All use of SQLAlchemy's private names is here.

For the length of the call, the session keeps each connection that it has or takes, and a guard
stands where the driver's connection stood. The session then commits and rolls back as it always
does, and the guard decides what that means.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from sqlalchemy import event
from sqlalchemy.engine import Connection
from sqlalchemy.orm import Session

from flask_mcp.concurrency import on_the_hub
from flask_mcp.services.database import drivers
from flask_mcp.services.database.orms import sqlalchemy_waits
from flask_mcp.services.database.orms.listeners import Commits
from flask_mcp.services.database.sources import Lease
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.database.work import UnitOfWork, active_work

if TYPE_CHECKING:
    from flask_mcp.services.database.orms.sqlalchemy import SQLAlchemy
    from flask_mcp.services.database.orms.sqlalchemy_turns import Turns

_SESSIONS_OWN = frozenset({*vars(Session()), *dir(Session)})

_watched_pools: WeakSet[Any] = WeakSet()


class _Held:
    """One of the session's connections, from when it is guarded until it is given back."""

    connection: Any = None
    stays_with_the_session = False

    def __init__(self, link: "SessionLink", bind: Any, entry: tuple[Any, ...] | None) -> None:
        self._link = link
        self._bind = bind
        self._entry = entry
        self.pool = bind.engine.pool
        self.transaction = link.work.enlist(self._lend)

    def _lend(self, deadline: object) -> Lease:
        entry, undo = self._entry, ExitStack()
        if entry is not None:
            connection, begun, is_the_sessions, must_close = entry
            is_enclosed = not is_the_sessions or begun is not connection.get_transaction()
        else:
            must_close = not isinstance(self._bind, Connection)
            connection = self._connect() if must_close else self._bind
            is_enclosed = connection.in_transaction()
        if is_enclosed:
            if entry is not None and is_the_sessions:
                begun.commit()  # The session's own savepoint would take ours with it.
            undo.callback(_hide_transaction(connection))
            begun = entry and connection.begin()
        pooled = connection.connection
        raw, pooled.dbapi_connection = pooled.dbapi_connection, self.transaction.guard
        connection.execution_options = partial(self._with_options, connection.execution_options)
        self.connection = connection
        if entry is not None:
            self._link.enter((connection, begun, True, False))
        return Lease(
            raw,
            partial(self._give_back, pooled, raw, undo, must_close and not is_enclosed),
            is_in_use=entry is not None,
            is_enclosed=is_enclosed,
            owner_settings=self._link.orm.owner_settings(connection.engine),
        )

    def _connect(self) -> Any:
        if self._link.turns is not None:
            self._link.turns.take(self._bind)
        self._link.is_connecting = True
        try:
            return self._bind.connect()
        finally:
            self._link.is_connecting = False

    def _with_options(self, usual: Callable[..., Any], **options: Any) -> Any:
        if (level := options.pop("isolation_level", None)) is not None:
            self._choose_isolation(level.lower().replace("_", " "))
        return usual(**options) if options else self.connection

    def _choose_isolation(self, level: str) -> None:
        transaction = self.transaction
        if level == "autocommit":
            transaction.autocommit = not transaction.is_atomic
        elif level != transaction.rules.isolation and not transaction.choose_isolation(level):
            raise RuntimeError(f"The transaction has begun. Give the tool isolation={level!r}.")

    def _give_back(self, pooled: Any, raw: Any, undo: Any, must_close: bool, is_fit: bool) -> None:
        connection = self.connection
        del connection.execution_options
        undo.close()
        if pooled.dbapi_connection is not None:  # SQLAlchemy drops one that it finds dead.
            pooled.dbapi_connection = raw
            if not is_fit and must_close:
                connection.invalidate()
        if self.stays_with_the_session:
            self._link.enter(self._entry)
        elif must_close:
            connection.close()


class SessionLink:
    is_connecting = False

    def __init__(
        self, orm: "SQLAlchemy", session: Any, work: UnitOfWork, turns: "Turns | None"
    ) -> None:
        self.orm = orm
        self.work = work
        self.turns = turns
        self._session = session
        self._held: dict[Any, _Held] = {}
        self._undo = ExitStack()
        self._commits: Commits | None = None
        self._has_committed = self._has_put_off = self._must_expire = False
        self._joined = session.get_transaction()

    def join(self) -> None:
        session, work = self._session, self.work
        if work.rules.read_only or work.rules.on_begin:
            session.flush()  # What the hooks changed is theirs, and may be written.
        if work.rules.on_begin:
            session.expire_all()  # It was read before the rules that on_begin sets.
        self._joined = session.get_transaction()
        for entry in set(self._joined._connections.values()) if self._joined else ():
            held = self._held[entry[0].engine.pool] = _Held(self, entry[0], entry)
            held.transaction.driver  # noqa: B018  Taking it puts the guard in place.
        self._stand_in("get_bind", partial(self._get_bind, session.get_bind))
        # A view's teardown would otherwise detach the user, whom the outer request still needs.
        self._stand_in("close", session.rollback)
        self._overhear_commits()
        for engine in self.orm.engines(session):
            watch_pool(engine)

    def main(self) -> Transaction:
        bind = self.orm.default_bind(self._session)
        held = self._held.get(bind.engine.pool)
        if not self.work.is_settling and (held is None or not self._session.in_transaction()):
            # Through the session, so that its commit and rollback reach what ctx.db did.
            self._session.connection(bind_arguments={"bind": self._guarded(bind)})
        return (held or self._hold(bind)).transaction

    def flush(self) -> None:
        """As a commit, since `before_commit` listeners look for what a flush would take away."""
        session = self._session
        if self.work.rules.read_only:
            session.flush()
        elif session.in_transaction() and not self._is_idle():
            expires, session.expire_on_commit = session.expire_on_commit, False  # until encoded
            self._must_expire |= expires
            try:
                session.commit()
            finally:
                session.expire_on_commit = expires

    def prepare(self) -> None:
        self.flush()
        for held in self._held.values():
            held.transaction.can_stay_open = self._session.get_transaction() is self._joined
        if self._commits is not None:  # The notes go on to where the tool left them.
            self.work.after_commit(self._commits.record((), ()))

    def settle(self) -> None:
        session, work = self._session, self.work
        if not work.has_committed:
            was_open = session.in_transaction()
            session.rollback()
            if self._has_put_off:  # The session still believes in what it committed.
                session.expire_all()
                if not was_open:
                    session.dispatch.after_rollback(session)
            return
        root, held = session.get_transaction(), self._held.values()
        if root is self._joined and any(each.transaction.stays_open for each in held):
            for each in held:
                each.stays_with_the_session = each.transaction.stays_open
                if not each.stays_with_the_session and each.connection is not None:
                    self._drop(root, each.connection)
        elif root is not None and (self._held or root is not self._joined):
            while (innermost := session._transaction) is not None:
                innermost.close()
        if self._must_expire:
            session.expire_all()

    def leave(self) -> None:
        self._undo.close()
        self._held.clear()

    def enter(self, entry: Any) -> None:
        """Say how the session's transaction is to end on a connection."""
        connections = self._joined._connections
        for key in [key for key, each in connections.items() if each[0] is entry[0]]:
            connections[key] = entry

    def guard_another(self, pool: Any, raw: Any, pooled: Any) -> None:
        """The tool takes a connection beside the session's, as with `db.engine.begin()`."""
        held = self._held.get(pool)
        if held and held.transaction.was_asked_to_commit and held.transaction.may_have_written:
            pooled.cursor = _would_miss_the_commit
        else:
            pooled.commit = partial(_commit_beside, self.work, raw)

    def _is_idle(self) -> bool:
        """After a commit, reading an id begins a transaction. A view would not commit that."""
        has_changed = any(each.transaction.has_changed for each in self._held.values())
        return self._has_committed and not has_changed and bool(self._session._is_clean())

    def _get_bind(self, usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._guarded(usual(*args, **kwargs))

    def _guarded(self, bind: Any) -> Any:
        held = self._held.get(bind.engine.pool) or on_the_hub(self._hold, bind)
        if not held.transaction.is_in_use:
            # on_begin may read the user through this session, but nothing may be written before it.
            with self._session.no_autoflush:
                held.transaction.begin()
        return held.connection

    def _hold(self, bind: Any) -> _Held:
        watch_pool(bind.engine)
        return self._held.setdefault(bind.engine.pool, _Held(self, bind, None))

    def _after_commit(self, session: Any) -> None:
        boundary = session.get_nested_transaction() or session.get_transaction()
        self._has_committed |= not boundary.nested
        work, held = self.work, self._held.values()
        is_real = not work.rules.atomic or not all(each.transaction.is_atomic for each in held)
        if is_real and not (work.is_settling or work.rules.read_only):
            self._listeners(session)
            return
        self._has_put_off = True
        if listeners := list(self._listeners):
            flushed = [
                state.obj() for state in (*boundary._new, *boundary._dirty, *boundary._deleted)
            ]
            objects = [each for each in flushed if each is not None]
            self._commits = self._commits or Commits(session, _is_note, self.orm.notes)
            work.after_commit(self._commits.record(listeners, objects))

    def _drop(self, root: Any, connection: Any) -> None:
        for key in [key for key, each in root._connections.items() if each[0] is connection]:
            root._connections.pop(key)[1].close()

    def _stand_in(self, name: str, method: Callable[..., Any]) -> None:
        attributes = vars(self._session)
        if name in attributes:
            self._undo.callback(attributes.__setitem__, name, attributes[name])
        else:
            self._undo.callback(attributes.pop, name)
        attributes[name] = method

    def _overhear_commits(self) -> None:
        dispatch = self._session.dispatch
        self._listeners = dispatch.after_commit.for_modify(dispatch)
        dispatch.after_commit = _Overheard(self._listeners, self._after_commit)
        self._undo.callback(setattr, dispatch, "after_commit", self._listeners)


class _Overheard:
    """Stands in for an event's listeners, which can still be added to."""

    def __init__(self, listeners: Any, instead: Callable[..., None]) -> None:
        self._listeners = listeners
        self._instead = instead

    def __call__(self, *args: Any) -> None:
        self._instead(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listeners, name)


def connections_of(session: Any, engine: Any = None) -> list[Any]:
    """The driver's connections that a session has from an engine, or from any."""
    root = session.get_transaction()
    held = {each[0] for each in root._connections.values()} if root else ()
    return [each.connection.dbapi_connection for each in held if engine in (None, each.engine)]


def _is_note(name: str) -> bool:
    return name not in _SESSIONS_OWN


def _hide_transaction(connection: Any) -> Callable[[], None]:
    """Let the session begin and end its own on a connection that is inside a test's."""
    hidden = connection._transaction, connection._nested_transaction
    patched = {name: vars(connection).pop(name) for name in {"begin"} & vars(connection).keys()}
    connection._transaction = connection._nested_transaction = None

    def restore() -> None:
        connection._transaction, connection._nested_transaction = hidden
        vars(connection).update(patched)

    return restore


def watch_pool(engine: Any) -> None:
    if (pool := engine.pool) not in _watched_pools:
        _watched_pools.add(pool)
        event.listen(pool, "checkout", _on_checkout)
        for ending in ("checkin", "detach"):
            event.listen(pool, ending, sqlalchemy_waits.on_return)


def _on_checkout(raw: Any, record: Any, pooled: Any) -> None:
    sqlalchemy_waits.on_checkout(pooled._pool, raw, record, pooled)
    if (work := active_work.get()) is not None and not work.is_settling:
        for link in work.links:
            if isinstance(link, SessionLink) and not link.is_connecting:
                link.guard_another(pooled._pool, raw, pooled)


def _commit_beside(work: UnitOfWork, raw: Any) -> None:
    driver = drivers.for_connection(raw)(raw, work.rules.deadline)
    has_written = driver.is_open() is not False and driver.has_written() is not False
    if has_written and work.rules.read_only:
        raw.rollback()
        raise RuntimeError(
            "A read-only tool wrote on a connection of its own. Declare it with mutating=True."
        )
    raw.commit()
    work.has_kept_writes |= has_written


def _would_miss_the_commit(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        "The tool's commit() waits for the end of the call, so a second connection would not see "
        "its rows, and would wait for its locks. Use the session's connection, or declare the "
        "tool with atomic=False."
    )
