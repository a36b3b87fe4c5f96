"""Work that goes from a greenlet to a native thread, and work that such a thread sends back."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar

from flask_mcp.concurrency.basics import unpatched

T = TypeVar("T")


def on_the_hub(work: Callable[..., T], *args: Any) -> T:
    """Run `work` on the greenlet that is waiting for this native thread, or else in place.

    gevent's sockets and locks belong to the thread that made them, so pools must be used there.
    """
    send = way_to_the_hub()
    if send is None:
        return work(*args)
    handoff = Handoff(partial(work, *args))
    send(handoff)
    return handoff.wait()


class Handoff(Generic[T]):
    """Work that one thread runs and another waits for."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._error: BaseException | None = None
        self._done = unpatched("allocate_lock")()
        self._done.acquire()

    def run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self._done.release()

    def ends_within(self, seconds: float) -> bool:
        if has_ended := bool(self._done.acquire(timeout=seconds)):
            self._done.release()
        return has_ended

    def wait(self) -> T:
        self._done.acquire()
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # Its traceback holds this object, which would be a cycle.
        return self._value


_ways_to_the_hub: dict[int, Callable[[Handoff[Any]], None]] = {}


def way_to_the_hub() -> Callable[[Handoff[Any]], None] | None:
    return _ways_to_the_hub.get(unpatched("get_ident")()) if _ways_to_the_hub else None


class HubExecutor(Executor):
    """Runs work, one piece at a time, on the greenlet that waits for this native thread."""

    def __init__(self, send: Callable[[Handoff[Any]], None]) -> None:
        self._send = send

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        self._send(Handoff(run))
        return future


def run_off_the_hub(pool: Any, work: Callable[[], T]) -> T:
    import gevent
    import gevent.queue

    inbox: gevent.queue.Queue[Handoff[Any] | None] = gevent.queue.Queue()
    loop: Any = gevent.get_hub().loop
    send = partial(loop.run_callback_threadsafe, inbox.put)
    trip = Handoff(partial(copy_context().run, work))

    def away() -> None:
        thread = unpatched("get_ident")()
        _ways_to_the_hub[thread] = send
        trip.run()
        del _ways_to_the_hub[thread]

    def run_handoffs() -> None:
        while (handoff := inbox.get()) is not None:
            handoff.run()

    pool.spawn(away).rawlink(lambda _: inbox.put(None))
    try:
        run_handoffs()
    except BaseException:
        # This greenlet was killed. The thread still needs someone to hand its connection back to.
        gevent.spawn(run_handoffs)
        raise
    return trip.wait()
