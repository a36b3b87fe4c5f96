"""A worker's first requests come all at once, as they do after a restart under load."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text

from flask_mcp import MCP, Context
from tests.support.processes import eventually
from tests.support.tasks import TaskWire
from tests.support.users import load_user
from tests.support.wire import Wire

NAMES = list("abcdef")


def dawdle(chance):
    """Holds this thread up here and there, as the imports of a new worker do."""

    def on_event(frame, event, argument):
        is_ours = event == "call" and frame.f_globals.get("__name__", "").startswith("flask_mcp.")
        if is_ours:
            time.sleep(0.01 if chance.random() < 0.03 else 0)

    sys.setprofile(on_event)


def new_app(db):
    app = Flask("site")
    app.config.update(SQLALCHEMY_DATABASE_URI=db.sqlalchemy_url, SECRET_KEY="a key for tests")
    app.config["MCP_CALL_LOG"] = True
    mcp, orm = MCP(app), SQLAlchemy(app)
    mcp.token_loader(lambda token: orm.session.scalar(text("SELECT 1")) and load_user(token))

    @mcp.tool(mutating=True)
    @mcp.tool(mutating=True, name="keyed", idempotency_key="name", rate_limit="1000/second")
    @mcp.tool(mutating=True, name="job", task=True)
    def add(ctx: Context, name: str) -> str:
        """Add a thing."""
        ctx.db.execute("INSERT INTO things VALUES (%s)", [name])
        return name

    @app.post("/things/<name>")
    def view(name):
        orm.session.execute(text("INSERT INTO things VALUES (:name)"), {"name": name})
        orm.session.commit()
        return {"name": name}

    mcp.expose("view", description="Add a thing.")
    return app


def add_through(app, tool, name):
    if tool == "job":
        return TaskWire(app).text(TaskWire(app).start(tool, name=name))
    value = Wire(app).call(tool, name=name).value
    return value["name"] if tool == "view" else value


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tool", ["add", "keyed", "job", "view"])
def test_first_calls_that_come_together_all_succeed(db, tool, seed):
    assert new_app(db).test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
    app, barrier = new_app(db), threading.Barrier(len(NAMES))

    def first_call(name):
        barrier.wait()
        dawdle(random.Random(f"{seed} {tool} {name}"))
        return add_through(app, tool, name)

    with ThreadPoolExecutor(len(NAMES)) as threads:
        assert list(threads.map(first_call, NAMES)) == NAMES
    assert sorted(name for (name,) in db("SELECT name FROM things")) == NAMES
    eventually(lambda: db.value("SELECT count(*) FROM flask_mcp_calls") >= len(NAMES))
