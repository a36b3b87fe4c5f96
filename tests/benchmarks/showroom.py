"""An app with one tool for each feature, for the benchmarks of features and of memory."""

import asyncio
import logging
import os
import time
from statistics import median

import httpx2
from flask import Flask
from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from flask_mcp import MCP, Context, ToolError, Toolkit
from flask_mcp.wsgi import MCPMiddleware
from tests.benchmarks.peers.common import ROWS, URL, Row
from tests.support.users import load_user

logging.basicConfig(level=logging.WARNING, filename=os.devnull)
CONFIG = {"MCP_DATABASE_URL": URL, "MCP_DATABASE_POOL_SIZE": 16, "MCP_TIMEOUT": 120}
UPSTREAM = os.environ.get("UPSTREAM", "http://127.0.0.1:1")
SECRET = "sk-live-0123456789abcdef"
MANY = ROWS * 10

app = Flask(__name__)
app.config.update(CONFIG)


def server(name, app=app, **options):
    mcp = MCP(app, name=name, url=f"/{name}", **options)
    mcp.token_loader(load_user)
    mcp.tool(add)
    return mcp


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


mcp = server("mcp", internal_egress=[UPSTREAM])


class CamelRow(Row):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


@mcp.tool
def count(rows: list[Row]) -> int:
    """Take many rows."""
    return len(rows)


@mcp.tool
@mcp.tool(name="typed", output=list[Row])
@mcp.tool(name="aliased", output=list[CamelRow])
def untyped(size: int):
    """Give many rows."""
    return MANY[:size]


@mcp.tool
def fail(expected: bool):
    """Fail."""
    raise ToolError("No.") if expected else RuntimeError("No.")


@mcp.tool
async def later() -> int:
    """Wait for nothing."""
    await asyncio.sleep(0)
    return 1


@mcp.tool(stream=True)
def streamed(ctx: Context, size: int, hold: float = 0) -> int:
    """Report progress."""
    for done in range(size):
        ctx.progress(done, size)
    if hold:
        time.sleep(hold)
    return size


@mcp.tool(mutating=True)
@mcp.tool(name="keyed", mutating=True, idempotency_key="key")
def insert(ctx: Context, key: str) -> int:
    """Insert a row."""
    return ctx.db.execute("INSERT INTO things VALUES (%s)", [key]).rowcount


@mcp.resource("rows://{size}")
def rows_resource(size: int):
    """Many rows."""
    return MANY[:size]


@app.get("/rows/<int:size>")
def view(size):
    """Give many rows."""
    return {"rows": MANY[:size]}


mcp.expose("view")


@mcp.tool
def race(ctx: Context, path: str, times: int) -> dict:
    """Time `ctx.fetch` against a pooled client, in turns."""

    def seconds(get):
        started = time.perf_counter()
        assert all(get(UPSTREAM + path).status_code == 200 for _ in range(times))
        return time.perf_counter() - started

    with httpx2.Client(trust_env=False) as client:
        return {"ratio": median(seconds(client.get) / seconds(ctx.fetch) for _ in range(9))}


kit = Toolkit("kit", secrets=["KEY"], strict_egress=False)
mcp.secret_loader(lambda *_: SECRET)


@kit.tool
def leak(size: int):
    """Give many rows and a secret."""
    return {"rows": MANY[:size], "key": SECRET}


mcp.register_toolkit(kit)


def with_lists_and_a_session():
    """Apart from `app`, so that its memory is measured without SQLAlchemy and 1,100 more tools."""
    from sqlalchemy import create_engine, orm, text

    for size in (100, 1000):
        listed = server(f"list{size}")
        for n in range(size - 1):
            listed.tool(add, name=f"tool{n}", visible=lambda user: user.id == "ann")
    engine = create_engine(URL.replace("postgresql:", "postgresql+psycopg2:"), pool_size=16)
    session = orm.scoped_session(orm.sessionmaker(engine))
    app.teardown_appcontext(lambda error: session.remove())

    @server("session", session=session).tool(mutating=True)
    def insert(key: str) -> int:
        """Insert a row."""
        return session.execute(text("INSERT INTO things VALUES (:key)"), {"key": key}).rowcount

    return MCPMiddleware(app, server("middleware", None), CONFIG)
