"""The way of every call, whichever interface it came through."""

from flask_mcp.call import failures
from flask_mcp.call.asking import InputNeeded, cannot_ask
from flask_mcp.call.context import Context, active_context
from flask_mcp.call.feature import Step
from flask_mcp.call.function import run_the_function
from flask_mcp.call.invocation import Client, Invocation, Outcome
from flask_mcp.call.requester import Requester
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.state import Call
from flask_mcp.definitions.errors import Unwind, after_a_commit
from flask_mcp.definitions.operations import Operation
from flask_mcp.services.database.work import active_work


def run(runtime: Runtime, invocation: Invocation, requester: Requester, client: Client) -> Outcome:
    """Make one attempt. It needs no HTTP request, and reports nothing: see `records.finish`."""
    operation = runtime.server.catalog.by_kind[invocation.kind][invocation.name]
    if operation.task:
        operation = operation.as_start if invocation.task_id is None else operation.as_task
    plan = runtime.plans.get(operation) or _plan(runtime, operation)
    requester.logger.extra["tool"] = operation.name
    if requester.visit.stays:
        requester.visit.capture()
    call = Call(runtime, operation, invocation, requester, client)
    context_token, work_token = active_context.set(Context(call)), active_work.set(call.work)
    try:
        result = plan(call)
        return Outcome("replayed" if call.is_replay else "ok", result)
    except (Exception, Unwind) as error:
        return _without_a_result(error, call)
    finally:
        call.work.close()
        active_work.reset(work_token)
        active_context.reset(context_token)


def _plan(runtime: Runtime, operation: Operation) -> Step:
    step: Step = run_the_function
    for feature in reversed(runtime.features.values()):
        step = feature.wrap(operation, step)
    return runtime.plans.setdefault(operation, step)


def _without_a_result(raised: Exception | Unwind, call: Call) -> Outcome:
    cancellation, has_kept_writes = call.client.cancellation, call.work.has_kept_writes
    if cancellation is not None and cancellation.requested:
        return Outcome("cancelled")  # whatever the interrupted query raised
    if isinstance(raised, InputNeeded):
        if not has_kept_writes:
            return Outcome("input_required", questions=raised.with_traceback(None))
        raised = cannot_ask("it cannot be run again", fix="Ask before the first commit().")
    if isinstance(raised, Unwind):
        return Outcome("cancelled")
    error = failures.explain(raised, call)
    error = after_a_commit(error) if has_kept_writes else error
    return Outcome(error.code, error=error, exception=raised)
