"""SQLAlchemy's scoped sessions, Flask-SQLAlchemy's among them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from sqlalchemy.engine import Connection, create_engine
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import scoped_session
from sqlalchemy.pool import NullPool

from flask_mcp.concurrency import under_gevent
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import drivers, sources
from flask_mcp.services.database.drivers import Driver
from flask_mcp.services.database.orms import Notes
from flask_mcp.services.database.orms.owner import owner_settings
from flask_mcp.services.database.orms.sqlalchemy_link import SessionLink, connections_of, watch_pool
from flask_mcp.services.database.orms.sqlalchemy_turns import Turns
from flask_mcp.services.database.orms.sqlalchemy_waits import in_request
from flask_mcp.services.database.sources import Address, Lease, Source
from flask_mcp.services.database.work import UnitOfWork, active_work


def check_is_scoped(session: Any) -> None:
    if not isinstance(session, scoped_session):
        raise TypeError("session= must be a scoped session, such as Flask-SQLAlchemy's db.session.")


class SQLAlchemy:
    _are_watched = False

    def __init__(self, scoped: Any, settings: Settings, notes: Notes) -> None:
        self.notes = notes
        self._given = scoped
        self._settings = settings
        self._extension: Any = getattr(scoped.session_factory, "kw", {}).get("db")
        self._homes: dict[Any, tuple[Source, Any]] = {}
        self._is_the_extensions = getattr(self._extension, "session", None) is scoped

    @property
    def scoped(self) -> Any:
        """Test fixtures put another in the place of `db.session`."""
        return self._extension.session if self._is_the_extensions else self._given

    def address(self) -> Address:
        return _address_of(self.default_bind(self.scoped()).engine)

    def drivers(self) -> Sequence[type[Driver]]:
        return [_driver_of(engine) for engine in self.engines(self.scoped())]

    def engines(self, session: Any) -> list[Any]:
        """The default one first. A session that picks its binds in its own way may name none."""
        try:
            return [bind.engine for bind in (self.default_bind(session), *self._binds())]
        except Exception:
            return []

    def home(self, *, shared: bool) -> Source:
        session = self.scoped()
        bind = self.default_bind(session)
        if not shared and isinstance(bind, Connection) and bind.in_transaction():
            return sources.inside(bind.connection.dbapi_connection)
        if not shared and bind.engine.name == "sqlite":
            # SQLite has one writer. If that is this request, a second connection would wait for it.
            for raw in connections_of(session, bind.engine):
                if raw.in_transaction:
                    return sources.inside(raw)
        return self._home_of(bind.engine)[0]

    def stay(self) -> "SessionStay":
        return SessionStay(self)

    def watch_pools(self) -> None:
        """Before the first token is looked up."""
        if not self._are_watched:
            for engine in self.engines(self.scoped()):
                watch_pool(engine)
            self._are_watched = True

    def owner_settings(self, engine: Any) -> Callable[[], Sequence[str]] | None:
        if engine.dialect.name != "postgresql":
            return None
        return lambda: self._home_of(engine)[1]()

    def default_bind(self, session: Any) -> Any:
        try:
            return type(session).get_bind(session)
        except UnboundExecutionError:
            if not (binds := self._binds()):
                raise
            return binds[0]

    def _binds(self) -> list[Any]:
        if self._extension is not None:
            return list(self._extension.engines.values())
        return list((getattr(self.scoped.session_factory, "kw", {}).get("binds") or {}).values())

    def _home_of(self, engine: Any) -> tuple[Source, Any]:
        if engine.pool not in self._homes:
            address = _address_of(engine)
            if address.is_in_memory:
                source: Source = partial(_borrow_from, engine)
            else:
                source = sources.pooled(address, self._settings, is_ours=False)
            self._homes.setdefault(engine.pool, (source, owner_settings(source, self._settings)))
        return self._homes[engine.pool]


class SessionStay:
    session: Any = None
    _turns: Turns | None = None

    def __init__(self, orm: SQLAlchemy) -> None:
        self.orm = orm
        self.scoped = orm.scoped
        self._isolated: Any = None
        if not isinstance(self.scoped.registry, _Registry):
            self.scoped.registry = _Registry(self.scoped.registry)
        self._outer, scoped = in_request.get(), self.scoped
        if under_gevent():
            orm.watch_pools()
            in_request.set(lambda raw: raw in connections_of(scoped()))

    def choose_isolation(self, level: str) -> None:
        session = self._isolated = self.scoped()
        usual, isolated = session.get_bind, cache(partial(_isolated, level=level))
        session.get_bind = lambda *args, **kwargs: isolated(usual(*args, **kwargs))

    def wait_as(self, user: Hashable) -> bool:
        if self._turns is not None:
            return self._turns.pass_to(user)
        self._turns = Turns(self.scoped(), user, self)
        return True

    def capture(self) -> object:
        if self._turns is not None:
            self._turns.give_back_unused()
        if self.session is None:
            self.session = self.scoped()
        return self.session.get_transaction()

    def can_change_threads(self) -> bool:
        """Before 2.0, SQLAlchemy opens a SQLite file for one thread and one use."""
        pools = [each.pool for each in self.orm.engines(self.session) if each.name == "sqlite"]
        return not (self.session.in_transaction() and NullPool in map(type, pools))

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        self.session.close = self.session.rollback
        try:
            yield
        finally:
            del self.session.close

    def link(self, work: UnitOfWork) -> SessionLink:
        return SessionLink(self.orm, self.session, work, self._turns)

    def end(self) -> None:
        in_request.set(self._outer)
        if self._turns is not None:
            self._turns.end()
        if self._isolated is not None:
            del self._isolated.get_bind


class _Registry:
    """Gives a call's session to every thread and app context that works for that call."""

    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def __call__(self) -> Any:
        session = self._of_the_call()
        return self._usual() if session is None else session

    def has(self) -> bool:
        return self._of_the_call() is not None or bool(self._usual.has())

    def clear(self) -> None:
        if self._of_the_call() is None:
            self._usual.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def _of_the_call(self) -> Any:
        if (work := active_work.get()) is not None:
            for stay in work.visit.stays:
                if isinstance(stay, SessionStay) and stay.scoped.registry is self:
                    return stay.session
        return None


def _address_of(engine: Any) -> Address:
    driver = _driver_of(engine)
    file = (engine.url.database or ":memory:") if driver.database == "sqlite" else None
    twin = cache(partial(_pool_like_that_of, engine))
    return Address(
        driver, partial(_connect, driver, twin), sources.name_of(engine.url.database), file
    )


def _pool_like_that_of(engine: Any) -> Any:
    if engine.name == "sqlite" and type(engine.pool) is NullPool:
        # Its connections are each for one thread, and we keep ours for any.
        for_any_thread = {"check_same_thread": False}
        return create_engine(engine.url, poolclass=NullPool, connect_args=for_any_thread).pool
    return engine.pool.recreate()  # It has the app's arguments and events, but none of its state.


def _driver_of(engine: Any) -> type[Driver]:
    return drivers.named(engine.dialect.dbapi.__name__)


def _isolated(bind: Any, level: str) -> Any:
    if isinstance(bind, Connection) or _driver_of(bind).database not in ("postgresql", "mysql"):
        return bind
    return bind.execution_options(isolation_level=level.upper())


def _connect(driver: type[Driver], pool: Callable[[], Any], seconds: float) -> Any:
    def connect() -> Any:
        pooled = pool().connect()
        raw = pooled.dbapi_connection
        pooled.detach()
        return driver.dedicate(raw)

    return driver.connect_through(connect, seconds)


def _borrow_from(engine: Any, deadline: object) -> Lease:
    """A database in memory has no connection but the engine's, which the request may be using."""
    pooled = engine.raw_connection()
    raw = pooled.dbapi_connection
    if raw.in_transaction:
        return Lease(raw, lambda is_fit: pooled.close(), is_in_use=True, is_enclosed=True)
    return Lease(raw, lambda is_fit: pooled.close())
