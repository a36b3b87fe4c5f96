"""Run a function of `ctx` as a tool, on each source of connections and each driver."""

from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import psycopg2
import pymysql
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import scoped_session, sessionmaker

from flask_mcp import MCP, Context
from tests.support import django
from tests.support.processes import eventually
from tests.support.proxy import Proxy
from tests.support.users import load_user

# A joined session is one whose transaction the token loader has begun.
SOURCES = {
    "psycopg2": ["pool", "loader", "autocommit loader", "session", "joined"],
    "psycopg": ["pool", "loader", "session", "joined", "django"],
    "sqlite": ["pool", "session", "joined", "django"],
    "pymysql": ["pool", "loader", "session", "joined", "django"],
}
DATABASES = {"sqlite": "sqlite", "pymysql": "mysql"}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def marks_of(driver):
    return [pytest.mark.slow] if driver == "pymysql" else []


def only(*names):
    pairs = [name.split("-") for name in names]
    cases = [pytest.param(source, driver, marks=marks_of(driver)) for source, driver in pairs]
    return pytest.mark.parametrize(("source", "driver"), cases)


def sources(*drivers, but=()):
    return only(*(f"{s}-{d}" for d in drivers or SOURCES for s in SOURCES[d] if s not in but))


@contextmanager
def lend(url, autocommit=False, driver="psycopg2"):
    if driver == "pymysql":
        parts = urlsplit(url)
        options = {"host": parts.hostname, "port": parts.port, "database": parts.path[1:]}
        connection = pymysql.connect(user="root", **options)
        yield connection
        if connection.open:
            connection.close()
        return
    connect = psycopg.connect if driver == "psycopg" else psycopg2.connect
    with closing(connect(url.replace(f"+{driver}:", ":"))) as connection:
        connection.autocommit = autocommit
        yield connection
        assert connection.closed or connection.autocommit == autocommit


class Bench(ExitStack):
    """A server is reached through a proxy, which can drop connections."""

    def __init__(self, source, driver, store, serve, folder):
        super().__init__()
        self.source, self.driver, self.store, self._serve = source, driver, store, serve
        self.database = DATABASES.get(driver, "postgresql")
        self.endless = (
            "SELECT benchmark(1e12, md5(1)) + sleep(9)" if driver == "pymysql" else ENDLESS
        )
        self._url, self._beside = store.url_for(driver), f"sqlite:///{folder}/beside.db"
        if self.database != "sqlite":
            self.proxy = self.enter_context(Proxy(urlsplit(store.url).port))
            self._url = self.proxy.in_front_of(self._url)
        if source == "django":
            self.enter_context(django.database(self._url, CONN_MAX_AGE=60, CONN_HEALTH_CHECKS=True))
        self.start()

    def __exit__(self, *error):
        try:
            if self.database == "postgresql" and error[0] is None:
                eventually(lambda: not self.store.backends("state LIKE 'idle in%'"))
        finally:
            super().__exit__(*error)

    def start(self, **settings):
        session = self._session() if self.source in ("session", "joined") else None
        self.mcp = MCP(session=session)
        self.mcp.token_loader(load_user)
        if self.source == "joined":
            query = text("SELECT count(*) FROM things")
            self.mcp.token_loader(lambda token: session.execute(query).all() and load_user(token))
        if "loader" in self.source:
            autocommit = "autocommit" in self.source
            self.mcp.connection_loader(lambda user: lend(self._url, autocommit, self.driver))
        if self.source == "pool":
            settings["database_url"] = self._url
        elif self.database == "mysql" and self.source != "django":  # There it would be ctx.db.
            settings["database_url"] = self._beside
        self.wire, self._names = self._serve(self.mcp, **settings), map(str, range(1000))
        if session is not None:
            self.wire.app.teardown_appcontext(lambda error: session.remove())

    def upgrade(self):
        """Says whether the library's tables have a place."""
        is_lent = "loader" in self.source and self.database != "mysql"
        result = self.wire.cli("db", "upgrade", *(["--url", self.store.url] * is_lent))
        has_none = self.database == "mysql" and self.source in ("pool", "django")
        assert (result.exit_code != 0) == has_none, result.output
        return result.exit_code == 0

    def run(self, body, mutating=True, **options):
        def tool(ctx: Context, key: str):
            return body(ctx)

        name = next(self._names)
        self.mcp.tool(tool, name=name, description="T.", mutating=mutating, **options)
        return self.wire.call(name, key="a key")

    def things(self):
        return sorted(name for (name,) in self.store("SELECT name FROM things"))

    def _session(self):
        options = {"connect_args": {"check_same_thread": False}} if self.driver == "sqlite" else {}
        engine = create_engine(self._url, **options)
        self.callback(engine.dispose)
        return scoped_session(sessionmaker(engine))
