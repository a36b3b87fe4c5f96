"""Where connections come from. A source lends one for the length of a `with` block."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

from flask_mcp.concurrency import PerProcess
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import postgres, sqlite
from flask_mcp.services.database.pool import Lease, Pool
from flask_mcp.services.deadline import Deadline

Source = Callable[[Deadline], AbstractContextManager[Any]]

_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SQLITE = re.compile(r"sqlite://(?:/(?P<path>[^?]*))?", re.IGNORECASE)


def postgres_dsn(url: str) -> str | None:
    """A PostgreSQL URL as libpq wants it, without the driver that SQLAlchemy's may name."""
    scheme = _POSTGRES.match(url.strip())
    return scheme and "postgresql://" + url.strip()[scheme.end() :]


def nowhere(deadline: Deadline) -> AbstractContextManager[Any]:
    raise RuntimeError(
        "There is no database. Set MCP_DATABASE_URL, pass session= to MCP, "
        "or add a @mcp.connection_loader."
    )


def from_url(url: str, settings: Settings) -> Source:
    connect: Callable[[float], Any]
    size = settings.database_pool_size
    if dsn := postgres_dsn(url):
        connect = partial(postgres.connect, dsn)
    elif found := _SQLITE.fullmatch(url.strip()):
        path = unquote(found["path"] or ":memory:")
        connect = partial(sqlite.connect, path)
        size = 1 if path == ":memory:" else size  # each connection would be a database of its own
    else:
        raise ValueError(
            "MCP_DATABASE_URL must look like postgresql://host/db or sqlite:///file.db"
        )
    pool = PerProcess(lambda: Pool(connect, size, settings.database_pool_timeout))
    return lambda deadline: Lease(pool(), deadline)


def from_engine(engine: Any) -> Source:
    """Borrow from the pool of the app's own SQLAlchemy engine."""

    @contextmanager
    def lease(deadline: Deadline) -> Iterator[Any]:
        pooled = engine.raw_connection()
        try:
            yield pooled.dbapi_connection
        finally:
            if getattr(pooled.dbapi_connection, "closed", False):
                pooled.invalidate()
            pooled.close()

    return lease
