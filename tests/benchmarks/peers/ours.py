import logging
import os

from flask import Flask

from flask_mcp import MCP, Context, User
from tests.benchmarks.peers.common import OTHERS, PAGE, POOL_SIZE, URL, Page, Row

app = Flask(__name__)
app.config.update(MCP_DATABASE_URL=URL, MCP_DATABASE_POOL_SIZE=POOL_SIZE)
mcp = MCP(app, public="IN_FULL" not in os.environ)
if "IN_FULL" in os.environ:
    mcp.token_loader({"a-token-of-the-usual-length-0123456789": User(1, "acme")}.get)
else:
    logging.basicConfig(level=logging.WARNING)


@mcp.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@mcp.tool(mutating=True)
def insert(ctx: Context, name: str) -> str:
    """Insert a row."""
    with ctx.db.cursor() as cursor:
        cursor.execute("INSERT INTO items (name) VALUES (%s)", [name])
    return "inserted"


@mcp.tool
def rows() -> Page:
    """Give many rows."""
    return PAGE


@mcp.tool
def row_list() -> list[Row]:
    """Give many rows, with no model around them."""
    return PAGE.rows


for name in OTHERS:
    mcp.tool(add, name=name)
