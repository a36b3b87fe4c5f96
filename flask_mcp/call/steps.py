"""What happens inside a call's transaction: small wrappers around the function itself."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from types import CoroutineType
from typing import Any

from flask_mcp.call.context import active_context
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.state import Call
from flask_mcp.concurrency import native_threads, on_the_hub
from flask_mcp.definitions.errors import Cancelled, timed_out
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.values.encoding import digest
from flask_mcp.features.idempotency import records as idempotency
from flask_mcp.services.deadline import Deadline
from flask_mcp.services.egress.sockets import sockets_refused

Step = Callable[[Call], bytes]


def compose(operation: Operation, runtime: Runtime) -> Step:
    """From the outside in: rate limit, validation, idempotency key, socket guard, the function."""
    step: Step = _execute
    if operation.powers.strict_egress:
        step = partial(_without_sockets, step)
    if operation.idempotency_key:
        step = partial(_once_per_key, step, operation.idempotency_key)
    step = partial(_validated, step)
    if operation.kind == "tool" and (rate := operation.rate_limit or runtime.settings.rate_limit):
        step = partial(_rate_limited, step, rate)
    return step


def _rate_limited(step: Step, rate: str, call: Call) -> bytes:
    # Each round of questions has its own allowance, so that asking does not use up the call's.
    rounds = sum(1 for fingerprint, _ in call.scope.answers.values() if fingerprint)
    on_the_hub(lambda: call.runtime.rate_limits().count(rate, _per_user_and_tool(call, rounds)))
    return step(call)


def _validated(step: Step, call: Call) -> bytes:
    call.keywords = call.operation.arguments.parse(call.arguments)
    return step(call)


def _once_per_key(step: Step, argument: str, call: Call) -> bytes:
    arguments = call.operation.arguments.mended(call.arguments)
    if arguments.get(argument) in (None, ""):
        return step(call)
    key, db = _per_user_and_tool(call, arguments[argument]), call.work.records
    ttl = call.runtime.settings.idempotency_ttl
    if (stored := idempotency.claim(db, key, digest(arguments), ttl)) is not None:
        call.scope.is_replay = True
        return stored
    result = step(call)
    idempotency.store(db, key, result)
    db.is_safe_to_repeat = True
    return result


def _without_sockets(step: Step, call: Call) -> bytes:
    with sockets_refused(call.operation.powers.id):
        return step(call)


def _execute(call: Call) -> bytes:
    operation, keywords = call.operation, call.keywords
    if operation.signature.context is not None:
        # In a copy, as a cycle would keep the request until the garbage collector came by.
        keywords = {**keywords, operation.signature.context: active_context.get()}
    try:
        value = operation.function(**keywords)
        if isinstance(value, CoroutineType):
            value = native_threads.run_async(partial(_within, call.deadline, value))
    except SystemExit as error:  # From old script code. It would end a gevent worker's other calls.
        raise RuntimeError("The tool called sys.exit().") from error
    finally:
        if call.asker is not None and call.asker.unwinding is not None:
            raise call.asker.unwinding  # even if a bare `except:` caught it
    call.work.flush()
    return operation.encoder(value, call.scope.redactor.result, call.params)


async def _within(deadline: Deadline, coroutine: Coroutine[Any, Any, Any]) -> Any:
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(coroutine)
    deadline.on_cancel(
        lambda: task.done() or task.cancelling() or loop.call_soon_threadsafe(task.cancel)
    )
    timeout = asyncio.timeout(deadline.check())
    try:
        async with timeout:
            return await task
    except TimeoutError as error:
        raise (timed_out() if timeout.expired() else error) from error.__cause__
    except asyncio.CancelledError as error:
        if deadline.cancellation is not None and deadline.cancellation.requested:
            raise Cancelled from None
        raise RuntimeError("The tool cancelled its own task.") from error


def _per_user_and_tool(call: Call, detail: Any) -> str:
    identity = call.scope.caller.identity
    return digest(call.runtime.server.name, call.operation.name, *identity, detail)
