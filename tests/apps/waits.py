"""A psycopg2 app for gevent, whose pages and native thread use COPY beside its tools."""

import io
import os
import sys
from contextlib import closing

import gevent
import psycopg2
import sqlalchemy as sa
from flask import Flask, request
from flask_sqlalchemy import SQLAlchemy
from gevent.threadpool import ThreadPool

from flask_mcp import MCP, Context
from tests.support.users import load_user

URL = os.environ["DATABASE_URL"]

app = Flask(__name__)
app.config["SQLALCHEMY_DATABASE_URI"] = URL.replace("postgresql:", "postgresql+psycopg2:")
app.config.from_prefixed_env()
db, mcp = SQLAlchemy(app), MCP(app)
copies = []


@mcp.token_loader
def look_up(token):
    db.session.execute(sa.text(request.headers.get("X-Look-Up", "SELECT 1")))
    return load_user(token)


@mcp.tool(mutating=True)
def query(sql: str) -> str:
    """Run SQL."""
    return str(db.session.scalar(sa.text(sql)))


mcp.tool(query, name="streamed", mutating=True, stream=True)


@mcp.tool(mutating=True)
def give_up(ctx: Context) -> None:
    """Stop waiting for many inserts."""
    with gevent.Timeout(0.05, TimeoutError):
        ctx.db.executemany("INSERT INTO things VALUES (%s)", [[n] for n in range(100_000)])


@app.before_request
def pause():
    gevent.sleep(float(request.headers.get("X-Pause", 0)))


def copy(cursor):
    cursor.copy_expert("COPY (SELECT 7) TO STDOUT", output := io.StringIO())
    return output.getvalue().strip()


@app.get("/page")
def page():
    with closing(psycopg2.connect(URL)) as connection, connection.cursor() as cursor:
        cursor.execute(request.args.get("sql", "SELECT"))
        return {"copied": copy(cursor), "threads": len(sys._current_frames()), "copies": copies}


@app.get("/thread")
def start_copying():
    def keep_copying():
        with closing(psycopg2.connect(URL)) as connection:
            while True:
                try:
                    copies[:] = {*copies, copy(connection.cursor())}
                except psycopg2.Error as error:
                    copies.append(str(error))

    ThreadPool(1).spawn(keep_copying)
    return {}
