import logging
import re
from importlib.metadata import version

import pytest
from flask import Flask
from hypothesis import HealthCheck, settings

from flask_mcp import MCP
from flask_mcp.wsgi import MCPMiddleware
from tests.support.databases import MariaDB, SQLiteFile
from tests.support.postgres import Cluster
from tests.support.users import load_user
from tests.support.wire import ERAS, MODERN, Wire

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")
    parser.addoption("--transfers", type=int, default=900, help="the length of the fault test")
    parser.addoption("--tasks", type=int, default=500, help="the length of the one for tasks")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        is_slow = item.get_closest_marker("slow") and not config.getoption("--all")
        return is_slow or (has_old_sqlalchemy and has_sqlalchemy_on_psycopg_3(item))

    has_old_sqlalchemy = version("sqlalchemy").startswith("1.")  # It has no dialect for that.
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


def has_sqlalchemy_on_psycopg_3(item):
    by_name = re.search(r"(session|joined|sqlalchemy)-psycopg\b", item.name)
    return by_name or ("host" in item.fixturenames and re.search(r"\bpsycopg\b", item.name))


def pytest_sessionfinish(session):
    if session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED  # A skipped test has proved nothing.


@pytest.fixture(scope="session")
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.remove()


@pytest.fixture
def db(cluster):
    """A new database with a table `things`."""
    database = cluster.new_database()
    database("CREATE TABLE things (name text UNIQUE)")
    yield database
    database.terminate()


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture
def driver():
    return "psycopg2"


@pytest.fixture
def store(request, driver, tmp_path):
    """A new database with a table `things`, of the kind that the test's `driver` speaks to."""
    if driver in ("psycopg2", "psycopg", "pg8000"):
        return request.getfixturevalue("db")
    if driver == "sqlite":
        database = SQLiteFile(tmp_path / "things.db")
    else:
        database = request.getfixturevalue("mariadb").new_database()
    database("CREATE TABLE things (name varchar(99) UNIQUE)")
    return database


@pytest.fixture(params=ERAS)
def era(request):
    return request.param


@pytest.fixture(params=["extension", "middleware"])
def adapter(request):
    return request.param


@pytest.fixture
def mcp():
    mcp = MCP(name="test", version="1")
    mcp.token_loader(load_user)
    return mcp


@pytest.fixture
def serve(request):
    """Serve an `MCP`, and give a client. It follows the test's `era` and `adapter`."""

    def chosen(name, default):
        return request.getfixturevalue(name) if name in request.fixturenames else default

    def serve(mcp, *, upgrade=False, **settings):
        config = {f"MCP_{name.upper()}": value for name, value in settings.items()}
        config["SECRET_KEY"] = config.pop("MCP_SECRET_KEY", "a key for tests")
        if chosen("adapter", "extension") == "middleware":
            target = MCPMiddleware(Flask("legacy"), mcp, config)
            app = target.flask_app
        else:
            target = app = Flask("host")
            app.config.update(config)
            mcp.init_app(app)
        wire = Wire(target, chosen("era", MODERN))
        wire.app = app
        wire.cli = lambda *words, **options: app.test_cli_runner().invoke(
            args=["mcp", *words], **options
        )
        if upgrade:
            assert wire.cli("db", "upgrade").exit_code == 0
        return wire

    return serve


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO)
    return caplog
