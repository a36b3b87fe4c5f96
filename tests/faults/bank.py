"""A bank for the fault test.

With JOINED set, its calls join a session that the token loader has used. With TASK_LEASE it
has tasks, on Celery if there is a BROKER. With BROKEN set, it
replies first and commits afterwards.
"""

import logging
import os
import time

import gevent
from celery import Celery
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text

from flask_mcp import MCP, Context, ToolError
from flask_mcp.services.database.transaction import Transaction
from tests.support.users import load_user

logging.basicConfig(level=logging.CRITICAL)
app = Flask(__name__)
app.config.update(MCP_HEARTBEAT=0.05, MCP_TIMEOUT=10)
url = os.environ["DATABASE_URL"]
if "JOINED" in os.environ:
    app.config["SQLALCHEMY_DATABASE_URI"] = url.replace(":", "+psycopg2:", 1)
    session = SQLAlchemy(app).session
else:
    app.config["MCP_DATABASE_URL"] = url
celery = Celery(broker=os.environ["BROKER"]) if "BROKER" in os.environ else None
app.config["MCP_TASK_LEASE"] = os.environ.get("TASK_LEASE")
mcp = MCP(app, celery=celery)


@mcp.token_loader
def begin_and_load(token):
    if "JOINED" in os.environ:
        session.execute(text("SELECT set_config('app.token', :token, true)"), {"token": token})
    return load_user(token)


@mcp.tool(mutating=True, idempotency_key="key")
@mcp.tool(mutating=True, idempotency_key="key", stream=True, timeout=10, name="streamed_transfer")
def transfer(ctx: Context, key: str, payer: int, payee: int, amount: int) -> dict:
    """Move money. The ledger has no unique key, so that a second write would show."""
    ctx.db.execute(
        "INSERT INTO ledger VALUES (%s, %s, %s, %s, %s)", (key, ctx.user_id, payer, payee, amount)
    )
    ctx.db.commit()  # as old code does
    for account, change in sorted([(payer, -amount), (payee, amount)]):
        move = "UPDATE accounts SET balance = balance + %s WHERE id = %s RETURNING balance"
        if ctx.db.execute(move, (change, account)).fetchone()[0] < 0:
            raise ToolError("Not enough money.", code="NO_FUNDS")
        if ctx.name != "transfer":
            ctx.progress(account)
            time.sleep(0.001)
    return {"key": key, "user": ctx.user_id}


if "TASK_LEASE" in os.environ:
    mcp.tool(transfer, name="transfer_later", mutating=True, idempotency_key="key", task=True)

if "BROKEN" in os.environ:
    commit, close = Transaction.commit_now, Transaction.close

    def commit_later(transaction, *arguments):
        def finish():
            try:
                commit(transaction, *arguments)
            finally:
                close(transaction)

        transaction.close = lambda: gevent.spawn(finish).link_exception(lambda _: None)

    Transaction.commit_now = commit_later
