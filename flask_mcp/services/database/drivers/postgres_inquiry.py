"""What the watchdog asks of PostgreSQL about a stalled worker, on a connection of its own."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from flask_mcp import concurrency
from flask_mcp.services.database.drivers.base import shut_down

if TYPE_CHECKING:
    from flask_mcp.services.database.drivers.postgres import Postgres

_PATIENCE = 2  # seconds. While the watchdog waits for an answer, it ends no other wait.
_SEEN_LATE = 0.25  # seconds by which a stall may be older than the watchdog knows
_BLOCKERS = """
    WITH RECURSIVE blocking (pid) AS (
        SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE NOT granted AND pid <> ALL (%s::int[])
            AND coalesce(query_start, now()) > now() - %s * interval '1 second'
        UNION SELECT unnest(pg_blocking_pids(pid)) FROM blocking
    ) SELECT pid FROM blocking"""


def blockers(beside: "Postgres", ours: Sequence[int], seconds: float) -> set[int]:
    """The backends that a waiter which is not ours, and began with the stall, is behind."""
    return {pid for (pid,) in ask(beside, _BLOCKERS, (list(ours), seconds + _SEEN_LATE))}


def terminate(beside: "Postgres", backend: int) -> None:
    ask(beside, "SELECT pg_terminate_backend(%s)", [backend])


def ask(beside: "Postgres", sql: str, parameters: Sequence[Any]) -> list[Any]:
    with (
        closing(beside.open(beside.options() | {"connect_timeout": _PATIENCE})) as connection,
        concurrency.native_alarm(_PATIENCE, partial(shut_down, connection.fileno)),
    ):
        return list(beside.execute_in_place(connection, sql, parameters).fetchall())
