"""Calls that outlive their request, and whose writes commit together with their result."""

import secrets
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from flask_mcp.call.context import active_context
from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.invocation import Outcome
from flask_mcp.call.requester import Requester, StandIns
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.state import Call
from flask_mcp.concurrency import PerProcess, shared_property
from flask_mcp.definitions.errors import Cancelled, LibraryError
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.schemas.numerals import as_written
from flask_mcp.definitions.users import Caller, User
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.features.tasks import attempts, board
from flask_mcp.features.tasks.board import OPEN, Board, Task
from flask_mcp.features.tasks.commands import tasks
from flask_mcp.features.tasks.heartbeat import Heartbeat
from flask_mcp.features.tasks.notes import Notes
from flask_mcp.features.tasks.workers import InThisProcess, OnCelery, Workers
from flask_mcp.services.database import migrations, sources
from flask_mcp.services.database.transaction import Transaction

_CANNOT_SHARE = (
    "A task's result commits with its writes, so those must all be in the database that has the "
    "library's tables, on one connection. Use only the ORM or only MCP_DATABASE_URL, and no "
    "connection loader."
)


class Tasks(Feature):
    """A call of a task's tool only stores the task. A worker then makes the call that runs it."""

    name = "tasks"
    commands = (tasks,)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        celery = runtime.server.celery
        self.workers = PerProcess[Workers](partial(OnCelery if celery else InThisProcess, self))
        self.heartbeat = PerProcess(self._new_heartbeat)
        if celery is not None:
            self._serve_on(celery)

    @shared_property
    def board(self) -> Board:
        """For any thread. It is first asked for in the app's context."""
        return self._new_board(shared=True)

    @shared_property
    def chores(self) -> list[Feature]:
        features = self.runtime.features.values()
        return [each for each in features if each.has_background_work()]

    def board_for(self, stand_ins: StandIns) -> Board:
        """The test client and the CLI run their own tasks, so that a test's rollback holds."""
        return self.board if stand_ins.origin == "http" else self._new_board(shared=False)

    def are_declared(self) -> bool:
        return self.runtime.server.catalog.has_tasks

    def start(self) -> None:
        if (self.are_declared() or self.chores) and self.runtime.database.has_home:
            _ = self.board
            self.workers().start()

    def wake(self) -> None:
        """Have `background_work` done soon. A test or a command leaves it to the servers."""
        context = active_context.get(None)
        if context is None or context._call.requester.stand_ins.origin in ("http", "task"):
            self.start()
            self.workers().offer_chores()

    def do_chores(self) -> None:
        for feature in self.chores:
            try:
                while self._do_one_chore(feature):
                    pass
            except Exception as error:
                self.workers().complain(error)

    def find(self, board: Board, id: str, owner: tuple[str, str] | None) -> Task | None:
        is_an_id = id.isascii() and id.isalnum()  # It may become the name of a file.
        task = board.find(id, owner) if is_an_id else None
        return task and self.with_progress(task)

    def with_progress(self, task: Task) -> Task:
        """On SQLite, a running task cannot put its progress in the table."""
        if task.status == "working" and self._notes is not None:
            task.progress = self._notes.read(task.id, "progress") or task.progress
        return task

    def find_for(self, board: Board, id: str, caller: Caller) -> Task | None:
        """With read-only access, a task that writes is hidden, as an answer would let it write."""
        task = self.find(board, id, caller.identity)
        if task is None or not caller.read_only:
            return task
        tool = self.runtime.server.catalog.by_kind["tool"].get(task.name)
        return task if tool and tool.read_only else None

    def answer(self, board: Board, task: Task, responses: dict[str, Any]) -> None:
        if board.answer(task.id, responses) and board is self.board:
            self.workers().offer(task.id)

    def cancel(self, board: Board, task: Task) -> bool:
        """Says whether the task was still open."""
        if task.status not in OPEN:  # On SQLite, a write would wait for another task's lock.
            return False
        notes = self._notes
        if notes is not None:  # The running task holds SQLite's lock, so it must stop first.
            notes.write(task.id, "cancel")
        try:
            was_open = board.cancel(task.id)
        finally:
            if notes is not None:
                notes.remove(task.id, "cancel")
        if was_open:
            self.heartbeat().stop(task.id)
            invocation = attempts.invocation_of(task, {}, {})
            attempts.report(self.runtime, invocation, None, Outcome("cancelled"))
        return was_open

    def run_here(self, board: Board, id: str, stand_ins: StandIns) -> Outcome | None:
        """Make an attempt at a task, if it is due."""
        if (claim := board.claim(id)) is None:
            return None
        attempt = attempts.Attempt(self.runtime, board, claim, stand_ins)
        attempt.run(self.heartbeat() if board is self.board else None)
        if attempt.has_ended:
            board.drop_lease(id)
        return attempt.outcome

    def wrap(self, operation: Operation, step: Step) -> Step:
        if operation.phase == "start":
            return self._add
        return partial(self._with_its_result, step) if operation.phase == "task" else step

    def tables(self) -> Sequence[migrations.Step]:
        return board.STEPS

    def needs_tables(self) -> bool:
        return self.are_declared()

    def prune(self, db: Transaction) -> int:
        return board.prune(db)

    def problems_with(self, operation: Operation, *, is_final: bool) -> Iterator[str]:
        if operation.task:
            database = self.runtime.database
            if is_final and not database.has_home:
                yield f"{operation.name} is a task. {sources.NEEDS_A_HOME}"
            elif not operation.read_only and not database.can_write_at_home():
                yield f"{operation.name} is a task that writes. {_CANNOT_SHARE}"

    def _add(self, call: Call) -> bytes:
        """Gives the task's id. That is what an idempotency key stores, so a retry gets it too."""
        operation, requester, settings = call.operation, call.requester, self.runtime.settings
        _ = call.keywords
        if operation.before_task is not None:
            operation.before_task(active_context.get())
        request = requester.notes[Tasks] | {
            "arguments": as_written(call.invocation.arguments),
            "params": {"_meta": call.invocation.params.get("_meta") or {}},
            "owner": self._owner(requester),
        }
        now, board = time.time(), self.board_for(requester.stand_ins)
        ttl = max(settings.task_ttl, settings.idempotency_ttl if operation.idempotency_key else 0)
        owner, times = requester.caller.identity, (now, now, now + ttl)
        task = Task(secrets.token_hex(16), *owner, operation.name, "working", 0, 0, *times)
        answers = dict(call.invocation.answers)
        if operation.read_only:
            with board.at_once() as db:
                has_room = board.add(db, task, request, answers)
        else:
            has_room = board.add(call.work.at_home, task, request, answers)
        if not has_room:
            message = f"This user has {settings.max_open_tasks} open tasks. Wait for one to end."
            raise LibraryError(message, code="TOO_MANY_TASKS", retryable=True)
        if board is self.board:
            self.start()
            call.work.after_commit(partial(self.workers().offer, task.id))
        return encode({"taskId": task.id, "createdAt": now, "expiresAt": task.expires_at})

    def _owner(self, requester: Requester) -> Any:
        caller = requester.caller
        if requester.stand_ins.load_caller:  # It stands in for the run, so needs no loader.
            caller = Caller(User(caller.user_id, caller.tenant, caller.scopes))
        return self.runtime.host.remember(self.runtime.server, caller)

    def _with_its_result(self, step: Step, call: Call) -> bytes:
        result = step(call)
        if not call.operation.read_only:
            (board, task), database = call.requester.notes[Task], self.runtime.database
            db, *others = call.work.writers() or [call.work.at_home]
            if others or not database.is_at_home(db):
                raise RuntimeError(_CANNOT_SHARE)
            as_owner = (
                None if database.is_ctx_db_at_home and not database.orms else database.home_place[1]
            )
            if not board.end(db, task, "completed", result, as_owner):
                raise Cancelled
        return result

    def _do_one_chore(self, feature: Feature) -> bool:
        with self.runtime.host.context():
            return feature.background_work()

    def _serve_on(self, celery: Any) -> None:
        def run_a_task(id: str | None) -> None:
            with self.runtime.host.context():
                self.runtime.start()
                shared = self.board
            if id is None:
                self.do_chores()
            else:
                self.run_here(shared, id, attempts.IN_A_TASK)

        name = f"flask_mcp.{self.runtime.server.name}.run"
        options = {"name": name, "ignore_result": True, "shared": False, "lazy": False}
        self.celery_task = celery.task(**options)(run_a_task)

    @shared_property
    def _notes(self) -> Notes | None:
        address = self.runtime.database.home_address
        is_a_file = address is not None and address.sqlite_file and not address.is_in_memory
        return Notes(str(address and address.sqlite_file)) if is_a_file else None

    def _new_board(self, *, shared: bool) -> Board:
        database = self.runtime.database
        return Board(self.runtime, database.home(shared=shared), not database.is_home_postgres)

    def _new_heartbeat(self) -> Heartbeat:
        lease = self.runtime.settings.task_lease
        return Heartbeat(self.board, self._notes, lease, self.runtime.logger)
