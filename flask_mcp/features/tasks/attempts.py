"""One attempt at a task: the same pipeline as any call, in a request that is made up for it."""

from contextlib import nullcontext
from typing import Any

from flask_mcp.call import access, pipeline, records
from flask_mcp.call.asking import InputNeeded
from flask_mcp.call.invocation import Invocation, Outcome
from flask_mcp.call.requester import Requester, StandIns
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.errors import INTERNAL_ERROR, LibraryError, ToolError, envelope
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.users import Caller, User
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.features.tasks.board import Board, Claim, Task
from flask_mcp.features.tasks.heartbeat import Heartbeat, TaskClient
from flask_mcp.services.database import failures
from flask_mcp.services.host import Errand

MAX_TRIES = 5
IN_A_TASK = StandIns(origin="task")

# After these, either nothing of the attempt has stayed, or the task has its result already.
_WORTH_A_RETRY = ("DATABASE_CONFLICT", "DATABASE_BUSY", "DATABASE_UNAVAILABLE", "OUTCOME_UNKNOWN")


class Attempt:
    def __init__(
        self, runtime: Runtime, board: Board, claim: Claim, stand_ins: StandIns = IN_A_TASK
    ) -> None:
        self._runtime = runtime
        self._board = board
        self._claim = claim
        self._task = claim.task
        self._stand_ins = stand_ins
        self._client = TaskClient(claim)
        self._invocation = invocation_of(claim.task, claim.request, claim.answers)
        self.outcome: Outcome | None = None
        self.has_ended = False
        """Whether the task has ended, so that its lease can go."""

    @property
    def _operation(self) -> Operation | None:
        """An exposed view is declared only once this worker has had a request."""
        return self._runtime.server.catalog.by_kind["tool"].get(self._task.name)

    def run(self, heartbeat: Heartbeat | None) -> None:
        if self._task.tries > MAX_TRIES:
            message = f"The task was interrupted {MAX_TRIES} times. Nothing of it was saved."
            self._give_up(LibraryError(message, code="TASK_INTERRUPTED", severity="error"))
            return
        request, isolation = self._claim.request, getattr(self._operation, "isolation", None)
        errand = Errand(
            self._task.id, self._task.name, request, isolation, self._stand_ins, self._work
        )
        try:
            with heartbeat.keeping(self._client) if heartbeat else nullcontext():
                self._runtime.host.run_errand(errand)
        except Exception as error:
            if self.outcome is not None:  # It is settled. If it is not stored, its lease lapses.
                self._runtime.logger.warning("After the task %s: %r", self._task.id, error)
            elif failures.is_outage(error):
                self._try_again_soon()
            else:
                self._give_up(error)
        else:
            if self.outcome is None:
                self._give_up(_no_longer_allowed())

    def _work(self, requester: Requester) -> None:
        operation, self._client.redactor = self._operation, requester.redactor
        if operation is None or not operation.task or not access.is_visible(operation, requester):
            return
        requester.notes[Task] = (self._board, self._task)
        outcome = pipeline.run(self._runtime, self._invocation, requester, self._client)
        self.outcome = outcome
        if outcome.questions is not None:
            self._park(outcome.questions, requester)
        elif outcome.label in _WORTH_A_RETRY and not envelope(_error_of(outcome)).get("committed"):
            self._try_again_soon()
        elif outcome.label == "cancelled":
            pass  # Whoever cancelled it has reported that. Or else another attempt has it now.
        elif self._store(outcome, is_stored=not (operation.read_only or outcome.error)):
            report(self._runtime, self._invocation, requester, outcome)

    def _store(self, outcome: Outcome, *, is_stored: bool = False) -> bool:
        if not is_stored:
            status, ending = "completed", outcome.result
            if ending is None:
                error = _error_of(outcome)
                ending = encode({"error": self._envelope(error)})
                status = (
                    "failed" if error.code in ("INTERNAL_ERROR", "TASK_INTERRUPTED") else status
                )
            with self._board.at_once() as db:
                is_stored = self._board.end(db, self._task, status, ending)
        self.has_ended = is_stored
        return is_stored or outcome.label == "JOB_NOT_SENT"

    def _envelope(self, error: ToolError) -> dict[str, Any]:
        told = envelope(error)
        if told["retryable"] and self._operation and self._operation.idempotency_key:
            told["message"] += " Use a new key, as this one stays with the task that failed."
        return told

    def _park(self, needed: InputNeeded, requester: Requester) -> None:
        # The protocol wants a name that no earlier question of the task has had.
        questions = {
            f"{key}.{self._task.attempt}": {
                "key": key,
                "fingerprint": question.fingerprint,
                "request": question.shown(requester.redactor),
            }
            for key, question in needed.questions.items()
        }
        self._board.park(self._task, questions, needed.answers)

    def _try_again_soon(self) -> None:
        pause = min(self._runtime.settings.task_lease, 0.25 * 3**self._task.tries)
        self._board.renew(self._task, pause)

    def _give_up(self, raised: Exception) -> None:
        error = raised
        if not isinstance(error, ToolError):
            error = ToolError(INTERNAL_ERROR.message, code=INTERNAL_ERROR.code, severity="error")
            error.__cause__ = raised
        self.outcome = Outcome(error.code, error=error, exception=raised)
        if self._store(self.outcome):
            report(self._runtime, self._invocation, None, self.outcome)


def invocation_of(task: Task, request: dict[str, Any], answers: dict[str, Any]) -> Invocation:
    given = {key: (fingerprint, result) for key, (fingerprint, result) in answers.items()}
    arguments, params = request.get("arguments", {}), request.get("params", {})
    user_id, tenant = task.user_id or None, task.tenant or None
    return Invocation("tool", task.name, arguments, params, given, user_id, tenant, task.id)


def report(
    runtime: Runtime, invocation: Invocation, requester: Requester | None, outcome: Outcome
) -> None:
    if requester is None:
        user = invocation.user_id and User(invocation.user_id, invocation.tenant)
        requester = Requester(Caller(user), None, invocation.task_id, runtime.logger)
        requester.stand_ins = IN_A_TASK
    with runtime.host.context():
        records.finish(records.Ending(runtime, invocation, requester, outcome))


def _error_of(outcome: Outcome) -> ToolError:
    return outcome.error or INTERNAL_ERROR


def _no_longer_allowed() -> ToolError:
    return LibraryError("The application no longer lets this user run the task.", code="FORBIDDEN")
