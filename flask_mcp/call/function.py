"""The innermost step: the developer's function, and the encoding of what it returns."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from types import CoroutineType
from typing import Any, TypeVar

from flask_mcp.call.context import active_context
from flask_mcp.call.state import Call
from flask_mcp.concurrency import NoTurn, native_threads
from flask_mcp.definitions.errors import Cancelled, timed_out
from flask_mcp.services.deadline import Deadline

T = TypeVar("T")
W = TypeVar("W")


def run_the_function(call: Call) -> bytes:
    operation, keywords = call.operation, call.keywords
    if operation.signature.context is not None:
        # In a copy, as a cycle would keep the request until the garbage collector came by.
        keywords = {**keywords, operation.signature.context: active_context.get()}
    try:
        value = operation.function(**keywords)
        if isinstance(value, CoroutineType):
            value = _awaited(call.deadline, value)
    except SystemExit as error:  # From old script code. It would end a gevent worker's other calls.
        raise RuntimeError("The tool called sys.exit().") from error
    finally:
        if call.asker is not None and call.asker.unwinding is not None:
            raise call.asker.unwinding  # even if a bare `except:` caught it
    call.work.flush()
    return operation.encoder(value, call.requester.redactor.result, call.invocation.params)


def in_turn(run: Callable[[W, Hashable, float], T], work: W, deadline: Deadline) -> T:
    """Have a method of `native_threads` run `work` in the user's turn, if that comes in time."""
    try:
        return run(work, deadline.whose, deadline.check())
    except NoTurn:
        raise timed_out() from None


def _awaited(deadline: Deadline, coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return in_turn(native_threads.run_async, partial(_within, deadline, coroutine), deadline)
    except (Exception, Cancelled):
        coroutine.close()  # If its turn never came, Python would warn that it was not awaited.
        raise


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
