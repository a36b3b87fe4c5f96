"""The table of calls, and the questions that are put to it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from flask_mcp.call.records import NOT_ERRORS
from flask_mcp.call.runtime import Runtime
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction

_TABLE = [
    """CREATE TABLE flask_mcp_calls (
        id text PRIMARY KEY,
        finished_at double precision NOT NULL,
        server text NOT NULL,
        toolkit text NOT NULL,
        kind text NOT NULL,
        name text NOT NULL,
        tenant text NOT NULL,
        user_id text NOT NULL,
        outcome text NOT NULL,
        duration_ms double precision NOT NULL,
        origin text NOT NULL,
        session_id text NOT NULL,
        request_id text NOT NULL,
        arguments text NOT NULL,
        lines text NOT NULL
    )""",
    "CREATE INDEX flask_mcp_calls_time ON flask_mcp_calls (finished_at, id)",
    "CREATE INDEX flask_mcp_calls_user ON flask_mcp_calls (user_id, finished_at)",
]
STEPS: Sequence[migrations.Step] = [{"postgresql": _TABLE, "sqlite": _TABLE}]

_PAGE = 5000
_IS_ERROR = f"outcome NOT IN {NOT_ERRORS!r}"


class Row(NamedTuple):
    """Text that is absent is empty. The last three are JSON."""

    id: str
    finished_at: float
    server: str
    toolkit: str
    kind: str
    name: str
    tenant: str
    user_id: str
    outcome: str
    duration_ms: float
    origin: str
    session_id: str
    request_id: str
    arguments: str
    lines: str


class Figures(NamedTuple):
    name: str
    calls: int
    errors: int
    median_ms: float
    p95_ms: float


@dataclass
class Query:
    """Which of a server's calls. Those that have expired are never among them."""

    runtime: Runtime
    toolkit: str | None = None
    tool: str | None = None
    user: str | None = None
    tenant: str | None = None
    since: float | None = None
    until: float | None = None
    errors: bool = False

    def sql(self) -> tuple[str, list[Any]]:
        oldest = time.time() - self.runtime.settings.call_log_ttl
        conditions = {
            "server = %s": self.runtime.server.name,
            "finished_at >= %s": max(oldest, self.since or 0),
            "finished_at < %s": self.until,
            "toolkit = %s": self.toolkit,
            # A toolkit's tool may be named without its prefix.
            "%s IN (name, substr(name, length(toolkit) + 3))"
            if self.toolkit
            else "name = %s": self.tool,
            "user_id = %s": self.user,
            "tenant = %s": self.tenant,
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        where = " AND ".join([*given, *[_IS_ERROR] * self.errors])
        return f"FROM flask_mcp_calls WHERE {where}", list(given.values())


def write(db: Transaction, rows: Sequence[Row], as_owner: Sequence[str] | None = None) -> None:
    """A call that is there already gets its later outcome and lines."""
    one = f"({', '.join(['%s'] * len(Row._fields))})"
    db.change(
        f"INSERT INTO flask_mcp_calls VALUES {', '.join([one] * len(rows))} ON CONFLICT (id) "
        "DO UPDATE SET finished_at = excluded.finished_at, outcome = excluded.outcome, "
        "duration_ms = excluded.duration_ms, lines = excluded.lines",
        [value for row in rows for value in row],
        as_owner,
    )


def prune(db: Transaction, ttl: float) -> int:
    return migrations.delete_batch(db, "flask_mcp_calls", "id", "finished_at", time.time() - ttl)


def last(db: Transaction, query: Query, limit: int) -> list[Row]:
    """In the order in which they finished."""
    rows, values = query.sql()
    found = db.query(
        f"SELECT * {rows} ORDER BY finished_at DESC, id DESC LIMIT %s", [*values, limit]
    )
    return [Row(*each) for each in reversed(found)]


def every(db: Transaction, query: Query) -> Iterator[Row]:
    """In the order in which they finished, a page at a time."""
    after = (query.since or 0.0, "")
    while True:
        # Of two lower bounds, SQLite would seek to `since` and read its way to the other.
        rows, values = replace(query, since=after[0]).sql()
        page = f"{rows} AND (finished_at, id) > (%s, %s) ORDER BY finished_at, id LIMIT {_PAGE}"
        if not (found := [Row(*each) for each in db.query(f"SELECT * {page}", [*values, *after])]):
            return
        yield from found
        after = (found[-1].finished_at, found[-1].id)


def figures(db: Transaction, query: Query) -> list[Figures]:
    """For each tool, the busiest first. A percentile is the duration at its nearest rank."""
    rows, values = query.sql()
    found = db.query(
        "SELECT name, count(*), sum(failed), min(CASE WHEN place * 2 >= total THEN ms END), "
        "min(CASE WHEN place * 100 >= total * 95 THEN ms END) FROM ("
        f"SELECT name, duration_ms AS ms, CASE WHEN {_IS_ERROR} THEN 1 ELSE 0 END AS failed, "
        "row_number() OVER (PARTITION BY name ORDER BY duration_ms) AS place, "
        f"count(*) OVER (PARTITION BY name) AS total {rows}"
        ") ranked GROUP BY name ORDER BY 2 DESC, 1",
        values,
    )
    return [Figures(*each) for each in found]


def over_time(
    db: Transaction, query: Query, slots: int
) -> tuple[float, float, dict[str, list[int]]]:
    """The times of the first call and the last, and each tool's count in equal slots between."""
    rows, values = query.sql()
    ((start, end),) = db.query(f"SELECT min(finished_at), max(finished_at) {rows}", values)
    floor = "floor" if db.driver.database == "postgresql" else ""  # SQLite's cast rounds down.
    counts: dict[str, list[int]] = {}
    for name, slot, count in db.query(
        f"SELECT name, CAST({floor}((finished_at - %s) / %s) AS integer), count(*) "
        f"{rows} GROUP BY 1, 2",
        [start or 0, ((end or 0) - (start or 0)) / slots or 1.0, *values],
    ):
        counts.setdefault(name, [0] * slots)[max(0, min(slot, slots - 1))] += count
    return start, end, counts
