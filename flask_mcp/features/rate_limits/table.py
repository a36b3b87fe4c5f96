"""Count calls in the library's own table, which all workers share.

Each admitted call is a row with the next number. A limit of five is reached if the fifth-last row
is still in its window, so a check reads one row for each limit, however high that is.
"""

import time
from collections.abc import Sequence
from typing import Any

from flask_mcp.features.rate_limits.storages import Refused
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction

_TABLE = [
    """CREATE TABLE flask_mcp_rates (
        key text NOT NULL,
        number bigint NOT NULL,
        called_at double precision NOT NULL,
        expires_at double precision NOT NULL,
        PRIMARY KEY (key, number)
    )""",
    "CREATE INDEX flask_mcp_rates_expiry ON flask_mcp_rates (expires_at)",
]
STEPS: Sequence[migrations.Step] = [{"postgresql": _TABLE, "sqlite": _TABLE}]

_CLEAR_UP_EVERY = 64  # calls
# On SQLite the transaction itself is the lock. A count is not worth a wait for the disk.
_TAKE_TURNS = (
    "SET LOCAL synchronous_commit = off; SELECT pg_advisory_xact_lock(hashtextextended(%s, 0)); "
)


def count(db: Transaction, limits: Sequence[Any], key: str) -> Refused | None:
    on_postgres, back = db.begin().database == "postgresql", [1, *(each.amount for each in limits)]
    rows = db.query(
        _TAKE_TURNS * on_postgres + "SELECT number, called_at FROM flask_mcp_rates WHERE key = %s "
        "AND number IN (SELECT last.number + 1 - back.n "
        "FROM (SELECT max(number) AS number FROM flask_mcp_rates WHERE key = %s) last, "
        f"({' UNION '.join(['SELECT %s AS n'] * len(back))}) back)",
        [key] * (2 + on_postgres) + back,
    )
    times, now = dict(rows), time.time()
    number = max(times, default=0) + 1
    waits = [Refused(each, _wait(each, times.get(number - each.amount), now)) for each in limits]
    if (longest := max(waits, key=lambda each: each.seconds)).seconds > 0:
        return longest
    expiry = now + max(each.get_expiry() for each in limits)
    db.change("INSERT INTO flask_mcp_rates VALUES (%s, %s, %s, %s)", (key, number, now, expiry))
    if number % _CLEAR_UP_EVERY == 0:
        stale = "DELETE FROM flask_mcp_rates WHERE key = %s AND (number <= %s OR expires_at < %s)"
        db.change(stale, (key, number - max(back), now))
    return None


def prune(db: Transaction) -> int:
    return migrations.delete_batch(db, "flask_mcp_rates", "key, number", "expires_at", time.time())


def _wait(limit: Any, oldest: float | None, now: float) -> float:
    if oldest is None:
        return 0 if limit.amount else limit.get_expiry()
    return float(oldest + limit.get_expiry() - now)
