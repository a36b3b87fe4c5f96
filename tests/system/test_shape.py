"""The package's layers, its public names, and what it has stored."""

import ast
import inspect
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import flask_mcp
from flask_mcp import MCP, Context
from flask_mcp.adapters.cli import commands
from flask_mcp.adapters.testing import CallResult, TestClient
from flask_mcp.adapters.views.expose import ExposeOptions
from flask_mcp.definitions.powers import PowerOptions
from flask_mcp.definitions.resources import ResourceOptions
from flask_mcp.definitions.settings import Settings
from flask_mcp.definitions.tools import ToolOptions
from flask_mcp.features.knowledge.access import Knowledge
from flask_mcp.features.knowledge.documents import Document, Hit
from flask_mcp.services.egress.fetcher import FetchOptions
from flask_mcp.wsgi import MCPMiddleware
from tests.support.users import load_user

PACKAGE, HERE = Path(flask_mcp.__file__).parent, Path(__file__).parents[1]
LAYERS = [
    "sdk",
    "signals",
    "concurrency",
    "definitions",
    "services",
    "call",
    "features",
    "transport",
    "adapters",
    "wsgi",
    "__init__",
]
ONLY_IN = {"gevent": {"concurrency"}, "mcp": {"sdk"}, "flask": {"adapters", "wsgi"}}


# Each of these is imported by its own modules and no others.
OWN_MODULES = {
    "psycopg2": "services/database/drivers/psycopg2",
    "psycopg": "services/database/drivers/psycopg.",
    "pymysql": "services/database/drivers/pymysql",
    "sqlite3": "services/database/drivers/sqlite",
    "sqlalchemy": "services/database/orms/sqlalchemy",
    "django": "services/database/orms/django",
}


def imports(file):
    """Those that run. One for the type checker alone ties nothing together."""
    tree = ast.parse(file.read_text())
    tree.body = [n for n in tree.body if getattr(getattr(n, "test", 0), "id", 0) != "TYPE_CHECKING"]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), each.name] for each in node.names)


def test_imports_point_down_and_each_framework_stays_in_its_place():
    files = list(PACKAGE.rglob("*.py"))
    assert len(files) > 50 and (PACKAGE / "py.typed").exists()
    for file in files:
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports(file):
            assert layer in ONLY_IN.get(top, {layer}), (file, top)
            assert top != "flask_mcp" or LAYERS.index(rest[0]) <= LAYERS.index(layer), (file, rest)
            assert OWN_MODULES.get(top, "") in file.as_posix(), (file, top)
            assert top not in ("mcp", "mcp_types") or not any(part.startswith("_") for part in rest)


def test_a_feature_is_known_only_to_the_list():
    """And to what gives it a public name: the `MCP` object, and the protocol's own methods."""
    allowed = {
        "features/__init__.py",
        "adapters/extension.py",
        "transport/methods/subscriptions.py",
    }
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        for top, *rest in imports(file):
            if top == "flask_mcp" and rest[0] == "features" and rest[1] != "FEATURES":
                is_its_own = path.parts[:2] == ("features", rest[1])
                is_its_own |= path.parts[0] == "transport" and path.stem in ("tasks", "waiting")
                is_its_own |= path.parts[:2] == ("adapters", "oauth")  # that feature's Flask half
                assert is_its_own or path.as_posix() in allowed, (file, rest)


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return signature.replace(parameters=bare, return_annotation=signature.empty)


def command_lines(command, name):
    for word, each in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(each, f"{name} {word}")
    if not hasattr(command, "commands"):
        yield " ".join([name, *sorted(each.opts[0] for each in command.params)])


def public_api():
    exported = [getattr(flask_mcp, name) for name in flask_mcp.__all__]
    yield " ".join(flask_mcp.__all__)
    for kind in [*(each for each in exported if type(each) in (type, type(MCP))), MCPMiddleware]:
        if kind is not Context:
            yield f"{kind.__name__}{parameters(kind)}"
        yield from members(kind)
    for kind in (TestClient, CallResult, Knowledge, Hit, Document):
        yield from members(kind)
    for options in (ToolOptions, ResourceOptions, ExposeOptions, PowerOptions, FetchOptions):
        yield f"{options.__name__}: {' '.join(sorted(options.__annotations__))}"
    yield from (f"{field.alias} = {field.default!r}" for field in Settings.model_fields.values())
    yield from command_lines(commands, "flask mcp")


def members(kind):
    for name in sorted(
        {*dir(kind), *getattr(kind, "__dataclass_fields__", ())} - set(dir(Exception))
    ):
        if not name.startswith("_"):
            value = getattr(kind, name, None)
            yield f"{kind.__name__}.{name}{parameters(value) if callable(value) else ''}"


def test_the_public_api_is_the_one_that_was_announced():
    """After a change, note it in docs/changelog.md and run this with ACCEPT_API=1."""
    listing, actual = HERE / "public_api.txt", "\n".join(public_api()) + "\n"
    if os.environ.get("ACCEPT_API"):
        listing.write_text(actual)
    assert actual == listing.read_text()


def test_what_version_1_stored_still_opens(serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((HERE / "stored/version_1.sql").read_text())
    mcp = MCP(name="bank", secrets=["KEY"])
    mcp.token_loader(load_user)

    @mcp.tool(mutating=True, idempotency_key="key")
    def pay(ctx: Context, key: str):
        """Pay."""
        return ctx.secret("KEY")

    url = f"sqlite:///{tmp_path}/old.db"
    wire = serve(mcp, database_url=url, vault_keys=["a key"], upgrade=True).as_user("7@acme")
    assert [wire.call("pay", key=key).value for key in ("old", "new")] == ["paid", "kept"]
