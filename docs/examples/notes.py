"""The quick start: notes that an agent can add and search, on SQLite."""

import os
import sqlite3
from contextlib import closing

from flask import Flask

from flask_mcp import MCP, Context, User

with closing(sqlite3.connect("notes.db")) as db:
    db.execute("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, owner TEXT, text TEXT)")

app = Flask(__name__)
app.config["SECRET_KEY"] = os.environ.get("SECRET_KEY", "only for the demo")
app.config["MCP_DATABASE_URL"] = "sqlite:///notes.db"
mcp = MCP(app, name="notes", version="1.0")  # serves POST /mcp


@mcp.token_loader
def load_user(token: str) -> User | None:
    return User("demo") if token == "demo-token" else None


@mcp.tool(mutating=True)
def add_note(ctx: Context, text: str) -> dict:
    """Save a note."""
    cursor = ctx.db.execute("INSERT INTO notes (owner, text) VALUES (?, ?)", (ctx.user_id, text))
    return {"id": cursor.lastrowid}  # commits on return, rolls back on raise


@mcp.tool
def find_notes(ctx: Context, containing: str = "") -> list[str]:
    """Find the caller's notes."""
    query = "SELECT text FROM notes WHERE owner = ? AND instr(lower(text), lower(?))"
    return [text for (text,) in ctx.db.execute(query, (ctx.user_id, containing))]
