"""The way of every call, whichever interface it came through."""

import logging
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import Any

from flask_mcp.call import access, failures, steps
from flask_mcp.call.asking import InputNeeded
from flask_mcp.call.context import Context, active_context
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.scope import Scope
from flask_mcp.call.state import Call
from flask_mcp.concurrency import native_threads, on_the_hub
from flask_mcp.definitions.errors import Cancelled, LibraryError, ToolError, Unwind, after_a_commit
from flask_mcp.definitions.operations import Operation
from flask_mcp.services.database.jobs import JobNotSent
from flask_mcp.services.database.work import active_work


def run(
    runtime: Runtime,
    operation: Operation,
    scope: Scope,
    arguments: dict[str, Any],
    params: dict[str, Any],
) -> bytes:
    """The encoded result of a call that has committed.

    Otherwise raises a `ToolError` that is fit for the agent, or an `Unwind`.
    """
    started = perf_counter()
    scope.logger.extra["tool"] = operation.name
    call = Call(runtime, operation, scope, arguments, params)
    scope.visit.capture()
    token, work_token = active_context.set(Context(call)), active_work.set(call.work)
    try:
        result = _authorised(call)
    except (Exception, Unwind) as error:
        ending = _ending(error, call)
        _log(call, started, ending)
        try:
            raise ending from ending.__cause__
        finally:
            del ending  # Its traceback holds this frame, and the cycle would hold the request.
    finally:
        call.work.close()
        active_work.reset(work_token)
        active_context.reset(token)
    _log(call, started, None)
    return result


def _authorised(call: Call) -> bytes:
    operation = call.operation
    if operation.scopes:
        access.check_scopes(operation, call.scope)
    if operation.powers.secrets:
        call.load_secrets()
    attempt = _surrounded if call.runtime.server.around_call else _committed
    if operation.signature.is_async:
        return native_threads.run_with_room_for_a_loop(partial(attempt, call))
    return attempt(call)


def _surrounded(call: Call) -> bytes:
    """The `around_call` hooks see the outcome, but can neither hide a failure nor undo a commit."""
    outcome: bytes | BaseException = RuntimeError("An around_call hook swallowed another's error.")
    try:
        with ExitStack() as hooks:
            for hook in call.runtime.server.around_call:
                hooks.enter_context(hook(active_context.get()))
            try:
                outcome = _committed(call)
            except BaseException as error:
                outcome = error
                raise
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
    except Exception:
        if not isinstance(outcome, bytes):
            raise
        call.scope.logger.exception("An around_call hook failed after the commit.")
        return outcome
    finally:
        del outcome  # as in `run`


def _committed(call: Call) -> bytes:
    plans, operation, work = call.runtime.plans, call.operation, call.work
    if operation not in plans:
        plans[operation] = steps.compose(operation, call.runtime)
    try:
        work.join()
        result = plans[operation](call)
        work.commit()
    finally:
        work.close()
        _run_callbacks(call)
    return result


def _run_callbacks(call: Call) -> None:
    lost: JobNotSent | None = None
    for callback in call.work.callbacks():
        try:
            on_the_hub(callback)
        except JobNotSent as error:
            lost, call.work.has_kept_writes = error, True
        except Exception:
            call.scope.logger.exception("An on_commit callback failed. The call has committed.")
    if lost is not None:
        raise lost


def _ending(error: Exception | Unwind, call: Call) -> ToolError | Unwind:
    cancellation = call.scope.cancellation
    if cancellation is not None and cancellation.requested:
        return Cancelled()  # whatever the interrupted query raised
    if isinstance(error, InputNeeded) and call.work.has_kept_writes:
        message = "This call has to ask the client something, but it cannot be run again."
        error = LibraryError(message, code="CANNOT_ASK", data="Ask before the first commit().")
    if isinstance(error, Unwind):
        return error
    failure = failures.explain(error, call)
    return after_a_commit(failure) if call.work.has_kept_writes else failure


def _log(call: Call, started: float, ending: ToolError | Unwind | None) -> None:
    """One record, without an error's message or details, which often quote the arguments."""
    call.scope.is_logged = True
    failure = ending if isinstance(ending, ToolError) else None
    level = logging.ERROR if failure and failure.severity == "error" else logging.INFO
    if not call.runtime.logger.isEnabledFor(level):
        return
    fields: dict[str, Any] = {
        "outcome": _outcome(ending, call),
        "duration_ms": round((perf_counter() - started) * 1000, 2),
    }
    message = f"{call.operation.kind} {call.operation.name}: {fields['outcome']}"
    if failure is not None and failure.data is not None:
        fields["data"] = failure.data
        message += f". {failure.data}" if failure.code == "INTERNAL_ERROR" else ""
    call.scope.logger.log(level, message, extra=fields, exc_info=failure and failure.__cause__)


def _outcome(ending: ToolError | Unwind | None, call: Call) -> str:
    if ending is None:
        return "replayed" if call.scope.is_replay else "ok"
    if isinstance(ending, ToolError):
        return ending.code
    return "input_required" if isinstance(ending, InputNeeded) else "cancelled"
