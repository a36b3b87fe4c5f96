"""One transaction interface over our pool, a connection loader, a SQLAlchemy session or SQLite."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from flask_mcp.definitions.errors import Unauthorized
from flask_mcp.definitions.server import Server
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import sources
from flask_mcp.services.database.sources import Source
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.deadline import Deadline


class Database:
    """Chooses the source of each transaction."""

    def __init__(self, server: Server, settings: Settings) -> None:
        self._server = server
        self._settings = settings
        url = settings.database_url
        self._pool = None if url is None else sources.from_url(url, settings)

    @property
    def is_configured(self) -> bool:
        return self.has_home or self._server.connection_loader is not None

    @property
    def has_home(self) -> bool:
        """Whether there is a database that belongs to no one user."""
        return self._pool is not None or self._server.session is not None

    def postgres_url(self) -> str | None:
        """The URL of the home database, if that is PostgreSQL."""
        url = self._settings.database_url
        if url is None and self._server.session is not None:
            url = self._engine().url.render_as_string(hide_password=False)
        return sources.postgres_dsn(url) if url else None

    def call_transaction(
        self, user: Any, deadline: Deadline, *, read_only: bool, engine: Any = None
    ) -> Transaction:
        """The transaction that a tool sees. `engine` is its session's, if it has one."""
        if engine is not None:
            source = sources.from_engine(engine)
        else:
            source = self._for_user(user) if self._server.connection_loader else self._home()
        return Transaction(source, deadline, read_only, self._server.on_begin, user)

    @contextmanager
    def own_transaction(
        self, user: Any = None, *, read_only: bool = False, seconds: float | None = None
    ) -> Iterator[Transaction]:
        """A transaction on the library's own tables. It commits if the block ends well."""
        source = self._home() if self.has_home or user is None else self._for_user(user)
        transaction = Transaction(source, Deadline(seconds or self._settings.timeout), read_only)
        try:
            yield transaction
            transaction.commit()
        finally:
            transaction.close()

    def _home(self) -> Source:
        if self._pool is not None:
            return self._pool
        if self._server.session is not None:
            return sources.from_engine(self._engine())
        return sources.nowhere

    def _engine(self) -> Any:
        return self._server.session().get_bind().engine

    def _for_user(self, user: Any) -> Source:
        loader = self._server.connection_loader
        if loader is None:
            return self._home()

        @contextmanager
        def lease(deadline: Deadline) -> Iterator[Any]:
            manager: AbstractContextManager[Any] | None = loader(user)
            if manager is not None:
                with manager as connection:
                    if connection is not None:
                        yield connection
                        return
            raise Unauthorized("This user has no database.")

        return lease
