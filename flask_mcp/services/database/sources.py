"""Where connections come from."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from flask_mcp.concurrency import PerProcess
from flask_mcp.definitions.errors import Unauthorized
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import drivers
from flask_mcp.services.database.drivers import Driver
from flask_mcp.services.database.guard import unguarded
from flask_mcp.services.database.pool import Pool, most_connections
from flask_mcp.services.deadline import Deadline

_SERVER = re.compile(r"(postgres(?:ql)?|mysql|mariadb)(?:\+(\w+))?://", re.IGNORECASE)
_SQLITE = re.compile(r"sqlite://(?:/(?P<path>[^?]*))?", re.IGNORECASE)

NEEDS_A_HOME = (
    "The library's tables need PostgreSQL or SQLite. Set MCP_DATABASE_URL to such a database."
)


@dataclass(slots=True)
class Lease:
    """A connection, for the length of one transaction."""

    connection: Any
    give_back: Callable[[bool], object]
    """Is told whether the connection is fit for further use."""
    is_ours: bool = False
    """Whether only tools ever use it, so that all of its session may be reset."""
    is_in_use: bool = False
    """Whether the app has worked on it in this request, so that no other can take its place."""
    is_enclosed: bool = False
    """Whether it is inside a transaction that is not the app's to end, such as a test's."""
    owner_settings: Callable[[], Sequence[str]] | None = None
    """The role and the search path that find our tables, if the app may have chosen others."""


Source = Callable[[Deadline], Lease]


class Address(NamedTuple):
    """How to open a connection of our own."""

    driver: type[Driver]
    connect: Callable[[float], Any]
    name: str
    """Of the database, or of SQLite's file."""
    sqlite_file: str | None = None

    @property
    def is_in_memory(self) -> bool:
        return any(word in (self.sqlite_file or "") for word in (":memory:", "mode=memory"))


def nowhere(deadline: Deadline) -> Lease:
    raise RuntimeError(
        "There is no database. Set MCP_DATABASE_URL, pass session= to MCP, "
        "or add a @mcp.connection_loader."
    )


def no_home(deadline: Deadline) -> Lease:
    raise RuntimeError(NEEDS_A_HOME)


def address_of(url: str) -> Address:
    url, file = url.strip(), None
    if found := _SERVER.match(url):
        is_postgres = found[1].lower().startswith("postgres")
        chosen = "psycopg" if (found[2] or "").lower() == "psycopg" else "psycopg2"
        package, target = chosen if is_postgres else "pymysql", "postgresql://" + url[found.end() :]
    elif found := _SQLITE.fullmatch(url):
        package, target = "sqlite3", (file := unquote(found["path"] or ":memory:"))
    else:
        raise ValueError(
            "MCP_DATABASE_URL must look like postgresql://host/db, mysql://host/db "
            "or sqlite:///file.db"
        )
    try:
        driver = drivers.named(package)
    except ImportError as error:
        raise ImportError(f"This database URL needs the package {package}. Install it.") from error
    return Address(
        driver, partial(driver.connect, target), name_of(file or urlsplit(target).path), file
    )


def name_of(database: object) -> str:
    return unquote(str(database)).rpartition("/")[2]


def pooled(address: Address, settings: Settings, *, is_ours: bool) -> Source:
    # Each connection to memory would be a database of its own.
    size = 1 if address.is_in_memory else settings.database_pool_size
    most = 1 if address.is_in_memory else most_connections(size)
    pool = PerProcess(partial(Pool, address.connect, size, most, settings.database_pool_timeout))

    def lend(deadline: Deadline) -> Lease:
        connection, give_back = pool().take(deadline)
        return Lease(connection, give_back, is_ours)

    return lend


def from_loader(loader: Callable[[Any], AbstractContextManager[Any] | None], user: Any) -> Source:
    def lend(deadline: Deadline) -> Lease:
        with ExitStack() as loan:
            manager = loader(user)
            if manager is None or (lent := loan.enter_context(manager)) is None:
                raise Unauthorized("This user has no database.")
            end = loan.pop_all().close
        # SQLAlchemy's pool hands out a wrapper.
        connection = getattr(lent, "dbapi_connection", lent)
        return Lease(connection, lambda is_fit: end())

    return lend


def inside(connection: Any) -> Source:
    """For work within a transaction that somebody else will end."""
    raw = unguarded(connection)
    return lambda deadline: Lease(raw, lambda is_fit: None, is_in_use=True, is_enclosed=True)
