"""The tables of tasks, and each change that can be made to one.

A task's row is also its outbox. Its lease and progress are in a second table, as a tool under
REPEATABLE READ could not write its result to a row that had changed since the tool began.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.schemas.numerals import decode_exactly
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.services.database import migrations
from flask_mcp.services.database.own import own_transaction
from flask_mcp.services.database.sources import Source
from flask_mcp.services.database.transaction import Transaction

_TABLES = [
    """CREATE TABLE flask_mcp_tasks (
        id text PRIMARY KEY,
        server text NOT NULL,
        tenant text NOT NULL,
        user_id text NOT NULL,
        name text NOT NULL,
        status text NOT NULL,
        attempt integer NOT NULL,
        tries integer NOT NULL,
        created_at double precision NOT NULL,
        updated_at double precision NOT NULL,
        expires_at double precision NOT NULL,
        questions text NOT NULL,
        ending text NOT NULL,
        request text NOT NULL,
        answers text NOT NULL
    )""",
    """CREATE TABLE flask_mcp_task_leases (
        id text PRIMARY KEY,
        server text NOT NULL,
        due_at double precision NOT NULL,
        sent_at double precision NOT NULL,
        progress text NOT NULL
    )""",
    "CREATE INDEX flask_mcp_tasks_expiry ON flask_mcp_tasks (expires_at)",
    "CREATE INDEX flask_mcp_tasks_open ON flask_mcp_tasks (user_id, tenant) "
    "WHERE status IN ('working', 'input_required')",
    "CREATE INDEX flask_mcp_task_leases_due ON flask_mcp_task_leases (server, due_at)",
]
STEPS: Sequence[migrations.Step] = [{"postgresql": _TABLES, "sqlite": _TABLES}]

Statement = tuple[str, Sequence[Any]]
Owner = tuple[str, str]
"""A tenant and a user id."""

OPEN = ("working", "input_required")
_STATE = "t.id, tenant, user_id, name, status, attempt, tries, created_at, updated_at, expires_at"
_ALIVE = "(expires_at > %s OR status = 'working')"
_CURRENT = "id = %s AND attempt = %s AND status = 'working'"


@dataclass
class Task:
    id: str
    tenant: str
    user_id: str
    name: str
    status: str
    attempt: int
    """Goes up with each claim. Only the current attempt can change the task."""
    tries: int
    """The attempts since it was made, or last got an answer."""
    created_at: float
    updated_at: float
    expires_at: float
    questions: str = "{}"
    ending: str = ""
    """The encoded result, or `{"error": envelope}`."""
    progress: str | None = None

    @property
    def owner(self) -> Owner:
        return self.tenant, self.user_id

    @property
    def status_message(self) -> str | None:
        if self.status != "working" or not self.progress:
            return None
        done, total, message = decode(self.progress)
        count = _number(done or 0) + ("" if total is None else f" of {_number(total)}")
        return f"{message} ({count})" if message else count

    @property
    def error(self) -> dict[str, Any] | None:
        return decode(self.ending)["error"] if self.ending.startswith('{"error":') else None


@dataclass
class Claim:
    task: Task
    request: dict[str, Any]
    answers: dict[str, Any]


class Board:
    """The tasks of one server, through one source of connections."""

    def __init__(self, runtime: Runtime, source: Source, is_on_sqlite: bool) -> None:
        self._source = source
        self._is_on_sqlite = is_on_sqlite
        self._server = runtime.server.name
        self._settings = runtime.settings

    def transaction(
        self, *, read_only: bool = False, seconds: float | None = None
    ) -> AbstractContextManager[Transaction]:
        return own_transaction(self._source, seconds or self._settings.timeout, read_only=read_only)

    def at_once(self) -> AbstractContextManager[Transaction]:
        """For one `add` or one `end`, which then take a single round trip."""
        seconds = self._settings.timeout
        return own_transaction(self._source, seconds, read_only=False, is_one_script=True)

    def add(
        self, db: Transaction, task: Task, request: dict[str, Any], answers: dict[str, Any]
    ) -> bool:
        """Says whether its owner had room for another open task."""
        owner = (task.user_id, task.tenant)
        lock = ("SELECT pg_advisory_xact_lock(hashtextextended(%s, 1))", [repr(owner)])
        row = (task.id, self._server, task.tenant, task.user_id, task.name, task.created_at)
        insert = (
            "INSERT INTO flask_mcp_tasks (id, server, tenant, user_id, name, created_at, "
            "updated_at, expires_at, request, answers, status, attempt, tries, questions, ending) "
            "SELECT %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, 'working', 0, 0, '{}', '' WHERE %s > "
            f"(SELECT count(*) FROM flask_mcp_tasks WHERE status IN {OPEN!r} "
            f"AND user_id = %s AND tenant = %s AND {_ALIVE}) ON CONFLICT DO NOTHING",
            (
                *(*row, task.updated_at, task.expires_at, _json(request), _json(answers)),
                *(self._settings.max_open_tasks, *owner, task.created_at),
            ),
        )
        is_there = ("SELECT 1 FROM flask_mcp_tasks WHERE id = %s", [task.id])
        locks = [] if self._is_on_sqlite else [lock]  # There the transaction itself is one.
        return bool(self._together(db, *locks, insert, _queueing(task.id, attempt=0), is_there))

    def find(self, id: str, owner: Owner | None) -> Task | None:
        """Another's task is exactly as absent as one that does not exist."""
        found = self.list("t.id = %s", [id], 1, "ending")
        is_theirs = found and owner in (None, found[0].owner)
        return found[0] if is_theirs else None

    def list(
        self, where: str, values: Sequence[Any], limit: int, ending: str = "''"
    ) -> Sequence[Task]:
        with self.transaction(read_only=True) as db:
            rows = db.query(
                f"SELECT {_STATE}, questions, {ending}, progress "
                "FROM flask_mcp_tasks t LEFT JOIN flask_mcp_task_leases USING (id, server) "
                f"WHERE server = %s AND {_ALIVE} AND {where} ORDER BY created_at DESC LIMIT %s",
                [self._server, time.time(), *values, limit],
            )
        return [Task(*row) for row in rows]

    def is_any_due(self) -> bool:
        with self.transaction(read_only=True) as db:
            due = "SELECT 1 FROM flask_mcp_task_leases WHERE server = %s AND due_at <= %s LIMIT 1"
            return bool(db.query(due, (self._server, time.time())))

    def claim(
        self, id: str | None, ended: Collection[str] = (), but: Collection[Owner] = ()
    ) -> Claim | None:
        """Take the task `id` if it is due, or else the oldest that is not of one of `but`.

        The leases of the `ended` are dropped on the way.
        """
        conditions = [("AND NOT (tenant = %s AND user_id = %s)", owner) for owner in but]
        which = _joined(" ", [("AND l.id = %s", [id])] if id is not None else conditions)
        with self.transaction() as db:
            while due := self._next_due(db, which, ended):
                for *state, request, answers in db.query(
                    "UPDATE flask_mcp_tasks AS t SET attempt = attempt + 1, tries = tries + 1 "
                    f"WHERE id = %s AND status = 'working' "
                    f"RETURNING {_STATE.removeprefix('t.')}, request, answers",
                    [due],
                ):
                    return Claim(Task(*state), decode_exactly(request), decode(answers))
                ended = [due]
        return None

    def end(
        self, db: Transaction, task: Task, status: str, ending: bytes, as_owner: Any = None
    ) -> bool:
        """Says whether this attempt was still the current one, and the task not cancelled."""
        now = time.time()
        expiry = max(task.expires_at, now + self._settings.task_ttl)
        return bool(
            db.change(
                "UPDATE flask_mcp_tasks SET status = %s, ending = %s, updated_at = %s, "
                f"expires_at = %s, request = '{{}}', answers = '{{}}' WHERE {_CURRENT}",
                (status, ending.decode(), now, expiry, task.id, task.attempt),
                as_owner,
            )
        )

    def park(self, task: Task, questions: dict[str, Any], answers: dict[str, Any]) -> None:
        with self.transaction() as db:
            if db.change(
                "UPDATE flask_mcp_tasks SET status = 'input_required', questions = %s, "
                f"answers = %s, updated_at = %s, tries = 0 WHERE {_CURRENT}",
                (_json(questions), _json(answers), time.time(), task.id, task.attempt),
            ):
                db.change(*_dropping_leases([task.id]))

    def answer(self, id: str, responses: dict[str, Any]) -> bool:
        """Take the answers to questions that are open. Says whether the task can now go on."""
        with self.transaction() as db:
            parked = "WHERE id = %s AND status = 'input_required'"
            lock = (
                f"UPDATE flask_mcp_tasks SET updated_at = %s {parked} RETURNING questions, answers"
            )
            for row in db.query(lock, (time.time(), id)):
                questions, answers = map(decode, row)
                for name in questions.keys() & responses.keys():
                    asked = questions.pop(name)
                    answers[asked["key"]] = (asked["fingerprint"], responses[name])
                status = "input_required" if questions else "working"
                db.change(
                    "UPDATE flask_mcp_tasks SET questions = %s, answers = %s, status = %s "
                    f"{parked}",
                    (_json(questions), _json(answers), status, id),
                )
                if not questions:
                    db.change(*_queueing(id))
                return not questions
        return False

    def cancel(self, id: str) -> bool:
        """Says whether it was still open."""
        with self.transaction() as db:
            was_open = db.change(
                "UPDATE flask_mcp_tasks SET status = 'cancelled', updated_at = %s, "
                "questions = '{}', request = '{}', answers = '{}' "
                f"WHERE id = %s AND status IN {OPEN!r}",
                (time.time(), id),
            )
            db.change(*_dropping_leases([id]))
        return bool(was_open)

    def renew(self, task: Task, seconds: float, progress: str | None = None) -> None:
        """Keep others from the task for so long."""
        with self.transaction(seconds=0.2 if self._is_on_sqlite else None) as db:
            db.change(
                "UPDATE flask_mcp_task_leases SET due_at = %s, sent_at = 0, "
                "progress = coalesce(%s, progress) WHERE id = %s "
                f"AND EXISTS (SELECT 1 FROM flask_mcp_tasks WHERE {_CURRENT})",
                (time.time() + seconds, progress, task.id, task.id, task.attempt),
            )

    def current_attempts(self, ids: Sequence[str]) -> dict[str, int]:
        """Of those tasks that nobody has cancelled."""
        with self.transaction(read_only=True) as db:
            among = f"id IN ({_marks(ids)}) AND status <> 'cancelled'"
            return dict(db.query(f"SELECT id, attempt FROM flask_mcp_tasks WHERE {among}", ids))

    def take_unsent(self, limit: int) -> Sequence[str]:
        """The due tasks whose message may have been lost, which are now taken as sent."""
        now = time.time()
        with self.transaction() as db:
            rows = db.query(
                "UPDATE flask_mcp_task_leases SET sent_at = %s WHERE id IN (SELECT id "
                "FROM flask_mcp_task_leases WHERE server = %s AND due_at <= %s AND sent_at < %s "
                f"ORDER BY due_at LIMIT %s {self._unless_locked}) RETURNING id",
                (now, self._server, now, now - self._settings.task_lease, limit),
            )
        return [id for (id,) in rows]

    def drop_lease(self, id: str) -> None:
        with self.transaction() as db:
            db.change(*_dropping_leases([id]))

    def _next_due(self, db: Transaction, which: Statement, ended: Collection[str]) -> str | None:
        # A task's row is locked by an attempt that is committing, or was paused as it did.
        now, (conditions, chosen) = time.time(), which
        take = (
            "UPDATE flask_mcp_task_leases SET due_at = %s, sent_at = 0 WHERE id = (SELECT l.id "
            "FROM flask_mcp_task_leases l JOIN flask_mcp_tasks t ON t.id = l.id "
            f"WHERE l.server = %s AND due_at <= %s {conditions} "
            f"ORDER BY due_at LIMIT 1 {self._unless_locked}) RETURNING id",
            (now + self._settings.task_lease, self._server, now, *chosen),
        )
        rows = self._together(db, _dropping_leases(ended), take) if ended else db.query(*take)
        return str(rows[0][0]) if rows else None

    def _together(self, db: Transaction, *script: Statement) -> Sequence[Any]:
        """The rows of the last statement. PostgreSQL is sent them all in one round trip."""
        if self._is_on_sqlite:
            return [db.query(*each) for each in script][-1]
        return db.query(*_joined("; ", script))

    @property
    def _unless_locked(self) -> str:
        return "" if self._is_on_sqlite else "FOR UPDATE SKIP LOCKED"


def prune(db: Transaction) -> int:
    expired = (
        "SELECT id FROM flask_mcp_tasks WHERE expires_at < %s AND status <> 'working' LIMIT 5000"
    )
    ids = [id for (id,) in db.query(expired, [time.time()])]
    for table in ("task_leases", "tasks") if ids else ():
        db.change(f"DELETE FROM flask_mcp_{table} WHERE id IN ({_marks(ids)})", ids)
    return len(ids)


def _joined(between: str, parts: Sequence[Statement]) -> Statement:
    return between.join(sql for sql, _ in parts), [value for _, some in parts for value in some]


def _queueing(id: str, attempt: int | None = None) -> Statement:
    """Make a task due. With `attempt`, only if that is still the number of its attempts."""
    return (
        "INSERT INTO flask_mcp_task_leases SELECT id, server, %s, %s, '' FROM flask_mcp_tasks "
        "WHERE id = %s AND attempt = coalesce(%s, attempt) ON CONFLICT (id) "
        "DO UPDATE SET due_at = excluded.due_at, sent_at = excluded.sent_at",
        (now := time.time(), now, id, attempt),
    )


def _dropping_leases(ids: Collection[str]) -> Statement:
    return f"DELETE FROM flask_mcp_task_leases WHERE id IN ({_marks(ids)})", [*ids]


def _number(value: float) -> str:
    """Short, but a count of millions keeps its digits."""
    return f"{value:g}" if abs(value) < 100_000 else f"{round(value, 1):.15g}"


def _marks(values: Collection[object]) -> str:
    return ", ".join(["%s"] * len(values))


def _json(value: Any) -> str:
    return encode(value).decode()
