"""An app for the tests that need a real server. It reads DATABASE_URL, and FLASK_ settings."""

import asyncio
import os
import socket
import threading
import time
from contextlib import closing, contextmanager

import psycopg2
from flask import Flask, g, request
from flask_compress import Compress
from pydantic import BaseModel
from werkzeug.middleware.proxy_fix import ProxyFix

from flask_mcp import MCP, Context, ToolError, User, current_context
from tests.support.users import load_user

URL = os.environ["DATABASE_URL"]

app = Flask(__name__)
app.config.update(SECRET_KEY="a key for tests", MCP_DATABASE_URL=URL, MCP_HEARTBEAT=0.1)
app.config.update(MCP_DATABASE_POOL_SIZE=20, COMPRESS_MIMETYPES=["text/event-stream"])
app.config.from_prefixed_env()
Compress(app)
celery = None
if "BROKER" in os.environ:
    from celery import Celery

    celery = Celery(broker=os.environ["BROKER"])
mcp = MCP(app, name="workbench", subscriptions=True, celery=celery)
mcp.token_loader(load_user)
meetings, thread_locals = {}, []


class Sure(BaseModel):
    sure: bool


def value(sql, *parameters):
    return current_context.db.execute(sql, parameters or None).fetchone()[0]


def arrive(meeting, size):
    meetings.setdefault(meeting, []).append(None)
    return lambda: len(meetings[meeting]) >= size


@mcp.around_call
@contextmanager
def set_thread_local(ctx):
    if not thread_locals:  # made in the worker, as gevent needs
        thread_locals.append(threading.local())
    thread_locals[0].user = ctx.user_id
    yield


def identity():
    return f"{current_context.user_id} {g.mcp_user.id} {thread_locals[0].user}"


@mcp.tool
def backend() -> dict:
    """Say which worker and which database connection serve this."""
    return {"worker": os.getpid(), "backend": value("SELECT pg_backend_pid()")}


@mcp.tool
def plain() -> str:
    """Say who calls."""
    time.sleep(0.01)
    return identity()


@mcp.tool(mutating=True, stream=True)
async def later(ctx: Context, name: str, size: int = 1, fail: bool = False) -> str:
    """Write, and wait until `size` calls are here at once."""
    everyone_is_here = arrive("later", size)
    while not everyone_is_here():
        await asyncio.sleep(0.01)
    ctx.progress(1)
    ctx.log("about to write")
    await asyncio.to_thread(value, "INSERT INTO things VALUES (%s) RETURNING 1", name)
    if fail:
        raise ToolError("No.")
    return identity()


@mcp.tool(stream=True)
async def forever(ctx: Context) -> str:
    """Wait until cancelled."""
    value("SELECT 1")
    ctx.progress(1)
    await asyncio.sleep(600)


@mcp.tool(mutating=True)
def query(sql: str) -> str:
    """Run SQL."""
    return str(value(sql))


@mcp.tool
def careless(ctx: Context) -> None:
    """Return while a query of the call's is still running."""
    threading.Thread(target=ctx.db.execute, args=["SELECT pg_sleep(1)"]).start()
    time.sleep(0.1)


@mcp.tool(mutating=True, stream=True)
def streamed_query(ctx: Context, name: str, sql: str = "SELECT 1") -> str:
    """Write, say so, then run SQL."""
    value("INSERT INTO things VALUES (%s) RETURNING 1", name)
    ctx.progress(1, 2)
    value(sql)
    ctx.progress(2, 2)
    return identity()


@mcp.tool(mutating=True)
def confirm(ctx: Context, name: str) -> str:
    """Write, if the user is sure."""
    value("INSERT INTO things VALUES (%s) RETURNING 1", name)
    return f"{ctx.elicit(f'Add {name}?', Sure).sure} {identity()}"


@mcp.tool(mutating=True, idempotency_key="request_id")
def once(request_id: str) -> dict:
    """Add a row, once."""
    return {
        "name": value(
            "INSERT INTO things SELECT gen_random_uuid() FROM pg_sleep(0.2) RETURNING name"
        )
    }


@mcp.tool(rate_limit="3/hour")
def limited() -> str:
    """Count."""
    return "ok"


@mcp.resource("bench://news")
def news() -> str:
    """The news."""
    return "news"


@mcp.tool
def publish() -> None:
    """Announce the news."""
    mcp.announce("bench://news")


@app.get("/loop")
def loop_in_a_view():
    try:
        return str(asyncio.get_running_loop())
    except RuntimeError:
        return "no loop"


@app.get("/query")
def query_in_a_view():
    with closing(psycopg2.connect(URL)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(request.args["sql"])
        return "done"


async def pass_through(context, call_next):
    await asyncio.sleep(0)
    return await call_next(context)


if os.environ.get("TASKS"):
    mcp.tool(streamed_query, name="job", mutating=True, task=True)
if os.environ.get("METRICS_PORT"):
    metrics = socket.create_server(("127.0.0.1", 0))
if os.environ.get("PROXY_FIX"):
    app.wsgi_app = ProxyFix(app.wsgi_app, x_port=1)
if os.environ.get("SDK_MIDDLEWARE"):
    mcp.sdk_server.middleware.append(pass_through)
if os.environ.get("QUERY_AT_IMPORT"):
    print(
        "parent",
        mcp.test_client(app, User("parent")).call("backend").structured["backend"],
        flush=True,
    )
