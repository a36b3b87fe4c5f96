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
from flask_mcp.concurrency import at_home, native_threads
from flask_mcp.definitions.errors import Cancelled, ToolError, Unwind
from flask_mcp.definitions.operations import Operation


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
    token = active_context.set(Context(call))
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
        call.end()
        active_context.reset(token)
    _log(call, started, None)
    return result


def _authorised(call: Call) -> bytes:
    operation = call.operation
    if operation.scopes:
        access.check_scopes(operation, call.scope)
    if operation.powers.secrets:
        call.load_secrets()
    if call.runtime.server.session is not None:
        call.join_session()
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
    try:
        if call.session is None:
            result = _run_and_commit(call)
        else:
            with call.session.bound():
                result = _run_and_commit(call)
    finally:
        call.end()
    call.has_committed = True
    for callback in call.begun.callbacks if call.begun else ():
        try:
            at_home(callback)
        except Exception:
            call.scope.logger.exception("An on_commit callback failed. The call has committed.")
    return result


def _run_and_commit(call: Call) -> bytes:
    plans, operation = call.runtime.plans, call.operation
    if operation not in plans:
        plans[operation] = steps.compose(operation, call.runtime)
    result = plans[operation](call)
    if call.session is not None:
        call.session.prepare()
    call.deadline.check()
    if call.begun is not None:
        call.begun.commit()
    return result


def _ending(error: Exception | Unwind, call: Call) -> ToolError | Unwind:
    cancellation = call.scope.cancellation
    if cancellation is not None and cancellation.requested:
        return Cancelled()  # whatever the interrupted query raised
    return error if isinstance(error, Unwind) else failures.explain(error, call)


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
