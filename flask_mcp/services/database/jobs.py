"""Hold back the Celery jobs that a tool sends after a `commit()` that is not real yet.

Celery has no hook that can put a message off, so `Celery.send_task` is wrapped, the first time
that a call needs it. Outside such a call the wrapper only passes its arguments on.
"""

import copy
import inspect
import uuid
from collections.abc import Callable
from functools import cache, partial, wraps
from importlib.util import find_spec
from typing import Any

from flask_mcp.definitions.errors import LibraryError

PutOff = Callable[[Callable[[], None]], None]


class JobNotSent(LibraryError):
    def __init__(self, name: str) -> None:
        message = "A background job that belongs to this call could not be sent."
        super().__init__(message, code="JOB_NOT_SENT", severity="error", data=name)


@cache
def hold_celery_jobs(holder: Callable[[], PutOff | None]) -> None:
    """`holder` gives what takes a job that must wait, or `None` if it need not."""
    if find_spec("celery") is None:
        return
    from celery import Celery

    send_task, signature = Celery.send_task, inspect.signature(Celery.send_task)

    @wraps(send_task)
    def send_or_hold(*args: Any, **kwargs: Any) -> Any:
        if (put_off := holder()) is None:
            return send_task(*args, **kwargs)
        return _hold(put_off, send_task, signature.bind(*args, **kwargs))

    Celery.send_task = send_or_hold


def _hold(put_off: PutOff, send_task: Callable[..., Any], job: inspect.BoundArguments) -> Any:
    given = job.arguments
    given["task_id"] = given.get("task_id") or str(uuid.uuid4())
    for name in ("args", "kwargs"):  # as they are now, which is when they would be serialised
        given[name] = copy.deepcopy(given.get(name))
    for name in ("producer", "connection", "publisher"):  # They go back to their pool meanwhile.
        given.pop(name, None)
    result = (given.get("result_cls") or given["self"].AsyncResult)(given["task_id"])
    result.get = result.wait = _would_wait_for_ever
    put_off(partial(_send, send_task, job, result))
    return result


def _send(send_task: Callable[..., Any], job: inspect.BoundArguments, result: Any) -> None:
    del result.get, result.wait
    try:
        send_task(*job.args, **job.kwargs)
    except Exception as error:
        raise JobNotSent(job.arguments["name"]) from error


def _would_wait_for_ever(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        "This job is sent only once the call has committed, so the tool cannot wait for it. "
        "Declare the tool with atomic=False."
    )
