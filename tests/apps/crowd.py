"""An app whose tools stay busy until a test lets them go. POOL says whose pool they use."""

import asyncio
import logging
import os

from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text

from flask_mcp import MCP, Context, OAuthServer, User
from tests.support.users import load_user

URL = os.environ["DATABASE_URL"]
QUEUE = "SELECT 1 FROM pg_advisory_xact_lock_shared(1)"

app = Flask(__name__)
app.config.update(SECRET_KEY="a key for tests", MCP_TIMEOUT=50, MCP_CALL_LOG=True)
app.config.from_prefixed_env()
logging.getLogger("flask_mcp").setLevel(logging.WARNING)
if os.environ["POOL"] == "ours":
    app.config["MCP_DATABASE_URL"] = URL
mcp = MCP(app, oauth=OAuthServer(current_user=lambda: None, login_url="/login"))
mcp.token_loader(load_user)
mcp.user_loader(User)
state = {"asleep": 0, "is_night": True}

if os.environ["POOL"] == "the app's":
    app.config["SQLALCHEMY_DATABASE_URI"] = URL.replace("postgresql:", "postgresql+psycopg2:")
    db = SQLAlchemy(app)

    @mcp.token_loader
    def load(token):
        db.session.execute(text("SELECT 1"))
        return load_user(token)

    @app.get("/page")
    def page():
        return {"one": db.session.scalar(text("SELECT 1"))}


@app.get("/state")
def show_state():
    return state


@app.post("/morning")
def morning():
    state["is_night"] = False
    return state


@mcp.tool
def slow(ctx: Context) -> str:
    """Wait for the lock that the test holds."""
    ctx.db.execute(QUEUE)
    return "done"


@mcp.tool(rate_limit="1000000/second")
def quick(ctx: Context) -> str:
    """Run a query."""
    return ctx.db.execute("SELECT %s", [ctx.user_id]).fetchone()[0]


@mcp.tool
async def sleep() -> str:
    """Wait for the morning."""
    state["asleep"] += 1
    while state["is_night"]:
        await asyncio.sleep(0.1)
    return "done"


@mcp.tool
async def nod(ctx: Context) -> str:
    """Need a thread for a moment."""
    return ctx.user_id


mcp.tool(nod, name="blink", timeout=0.2)
