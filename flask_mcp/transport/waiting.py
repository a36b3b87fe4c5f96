"""Wait for a task on behalf of a client that does not speak the tasks extension."""

from collections.abc import Generator
from time import monotonic
from typing import Any

from flask_mcp import concurrency
from flask_mcp.call.asking import InputNeeded, Question
from flask_mcp.call.invocation import Answer
from flask_mcp.definitions.errors import Cancelled, LibraryError, ToolError, envelope
from flask_mcp.definitions.tasks import FETCH_TOOL
from flask_mcp.definitions.values.encoding import decode
from flask_mcp.features.result_size import MAX_ON_A_STREAM
from flask_mcp.features.tasks import Tasks
from flask_mcp.features.tasks.board import Task
from flask_mcp.services.database import failures
from flask_mcp.transport import content, questions, replies
from flask_mcp.transport.client import HTTPClient
from flask_mcp.transport.exchange import ON_OUTCOME, Exchange
from flask_mcp.transport.parsing import is_concurrent
from flask_mcp.transport.replies import Events, Reply, Whole

_TASK = "flask-mcp/task"
"""Among a 2026 call's sealed answers, this one says which task they are for."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.004, 0.25
_ON_A_SYNC_WORKER = 20  # seconds. gunicorn ends one that has been busy for 30.


def task_in(answers: Any) -> str | None:
    fingerprint, note = answers.get(_TASK, (None, None))
    return str(note["id"]) if fingerprint == _TASK else None


class Wait:
    """One request's wait. It holds no connection, and a hang-up does not stop the task."""

    _has_streamed = False

    def __init__(self, exchange: Exchange, client: HTTPClient, id: str, meta: Any) -> None:
        self._exchange = exchange
        self._client = client
        self._id = id
        self._meta = meta
        self._tasks = exchange.runtime.feature(Tasks)
        self._stand_ins = exchange.requester.stand_ins
        self._board = self._tasks.board_for(self._stand_ins)
        self._seconds = exchange.runtime.settings.task_wait
        if not is_concurrent(exchange.request.environ):
            self._seconds = min(self._seconds, _ON_A_SYNC_WORKER)

    def events(self) -> Events:
        exchange = self._exchange
        if self._stand_ins.origin == "http":
            exchange.passage.end()
        try:
            reply = yield from self._until_it_ends()
        except ToolError as error:  # of a question. The task still waits for its answer.
            reply = self._goes_on(error.message)
        except Cancelled:
            return
        if self._has_streamed and len(reply.body) > MAX_ON_A_STREAM:
            reply = self._goes_on("The result is ready, but is too large for this stream.")
        yield Whole(reply.body) if exchange.accepts.json else reply

    def _until_it_ends(self) -> Generator[bytes, None, Reply]:
        settings, pause = self._exchange.runtime.settings, _FIRST_PAUSE
        gives_up_at, quiet_since = monotonic() + self._seconds, monotonic()
        answers = self._client.answers if task_in(self._client.answers) else {}
        while True:
            task = self._look(answers)
            answers = {}
            if task is not None and task.status == "input_required":
                if self._exchange.is_modern:
                    return self._reply(questions.input_required(self._exchange, self._asked(task)))
                yield from questions.ask_on_stream(self._exchange, self._client, self._asked(task))
                answers, gives_up_at = self._client.answers, monotonic() + self._seconds
                self._has_streamed = True
                continue
            if task is not None and task.status != "working":
                return self._ending(task)
            if monotonic() > gives_up_at:
                return self._goes_on()
            event = task and task.progress and self._client.progress_event(*decode(task.progress))
            is_quiet = monotonic() - quiet_since > settings.heartbeat
            if self._exchange.accepts.stream and (event or is_quiet):
                yield event or replies.HEARTBEAT
                quiet_since, self._has_streamed = monotonic(), True
            concurrency.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)

    def _look(self, answers: Any) -> Task | None:
        """`None` while the database is away. The task is safe, so the call does not fail."""
        tasks, board, exchange = self._tasks, self._board, self._exchange
        try:
            task = tasks.find_for(board, self._id, exchange.requester.caller)
            if task is not None and answers:
                tasks.answer(board, task, {name: each[1] for name, each in answers.items()})
                return self._look({})
            is_ours_to_run = self._stand_ins.origin != "http" and task and task.status == "working"
            if is_ours_to_run and (outcome := tasks.run_here(board, self._id, self._stand_ins)):
                if on_outcome := exchange.request.environ.get(ON_OUTCOME):
                    on_outcome(outcome)
                return self._look({})
        except Exception as error:
            if not (isinstance(error, LibraryError) or failures.explain(error)):
                raise
            return None
        return task or Task(self._id, "", "", "", "unknown", 0, 0, 0, 0, 0)

    def _asked(self, task: Task) -> InputNeeded:
        asked = {name: Question(each["request"]) for name, each in decode(task.questions).items()}
        note: Answer = (_TASK, {"id": task.id})
        return InputNeeded(asked, {_TASK: note})

    def _ending(self, task: Task) -> Reply:
        if task.status == "unknown":
            return self._failed("There is no such task, or it has expired.", "NOT_FOUND")
        if task.status == "cancelled":
            return self._failed(
                "The task was cancelled. Nothing of it was saved.", "TASK_CANCELLED"
            )
        if task.error is not None:
            return self._reply(replies.failed_call(task.error))
        result = content.for_the_client(self._exchange, task.ending.encode())
        return self._reply({"isError": False, "resultType": "complete"}, result)

    def _goes_on(self, cause: str = "The job is still running, and goes on.") -> Reply:
        message = (
            f"{cause} It is the task {self._id}. Do not start it again. "
            f"Call {FETCH_TOOL} with that task_id to get its result."
        )
        return self._failed(message, "TASK_RUNNING", {"task_id": self._id, "tool": FETCH_TOOL})

    def _failed(self, message: str, code: str, details: Any = None) -> Reply:
        error = LibraryError(message, code=code, details=details)
        return self._reply(replies.failed_call(envelope(error)))

    def _reply(self, fields: dict[str, Any], encoded: bytes | None = None) -> Reply:
        if not self._exchange.is_modern:
            fields.pop("resultType", None)
        if self._meta:
            result = decode(encoded) if encoded and b'"_meta"' in encoded else {}
            fields, encoded = fields | result, None if result else encoded
            fields["_meta"] = {**fields.get("_meta", {}), **self._meta}
        return replies.result(self._exchange.request_id, fields, encoded)
