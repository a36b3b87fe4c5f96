"""Threads, greenlets and event loops. The only module that knows of gevent.

Locks, threads and `sleep` are looked up when they are used, never at import: with `--preload`,
gunicorn imports the app first and lets gevent patch the standard library afterwards.
"""

import asyncio
import logging
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from psycopg2 import extensions

T = TypeVar("T")

NATIVE_THREADS = 64
"""How many async tools one gevent worker runs at once. Further ones wait their turn."""


class Task(Protocol):
    def join(self, timeout: float | None = None) -> object: ...


class PerProcess(Generic[T]):
    """A value made on first use in each process.

    A forked worker keeps the parent's value untouched, so it closes none of its connections.
    """

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        self._made: dict[int, T] = {}

    def __call__(self) -> T:
        pid = os.getpid()
        if pid not in self._made:
            self._made.setdefault(pid, self._factory())
        return self._made[pid]


def under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("socket"))


def spawn(work: Callable[[], object]) -> Task:
    """Run `work` beside the caller, on a greenlet or a thread."""
    if under_gevent():
        import gevent

        return gevent.spawn(work)
    thread = threading.Thread(target=work, name="flask-mcp", daemon=True)
    thread.start()
    return thread


def brief_lock() -> AbstractContextManager[object]:
    """For a block that never waits. gevent's own locks are written in Python, and slower."""
    lock: AbstractContextManager[object]
    lock = _unpatched("allocate_lock")() if under_gevent() else threading.Lock()
    return lock


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def give_way() -> None:
    """Let other greenlets run. Threads take turns without being asked."""
    if under_gevent():
        import gevent

        gevent.sleep(0)


def greenlet_timeout(seconds: float, error: Exception) -> AbstractContextManager[object]:
    """Raise `error` in a greenlet that waits too long. Does nothing on threads."""
    if not under_gevent():
        return nullcontext()
    import gevent

    return gevent.Timeout(seconds, error)


def make_psycopg2_cooperative(logger: logging.Logger) -> None:
    """Under gevent, let other greenlets run while psycopg2 waits for the server."""
    if not under_gevent() or extensions.get_wait_callback() is not None:
        return
    from gevent.socket import wait_read, wait_write

    def wait(connection: extensions.connection) -> None:
        while (state := connection.poll()) != extensions.POLL_OK:
            (wait_read if state == extensions.POLL_READ else wait_write)(connection.fileno())

    extensions.set_wait_callback(wait)
    logger.info(
        "Installed a psycopg2 wait callback for gevent. psycopg2 now refuses COPY and large "
        "objects in this process. MCP_GEVENT_WAIT_CALLBACK=False turns it off."
    )


class NativeThreads:
    """Real threads for work that would stall every greenlet of a gevent worker.

    The hub has a pool of its own, but it is small and also does the host app's DNS.
    """

    def __init__(self, size: int = NATIVE_THREADS) -> None:
        self._pool = PerProcess(partial(_thread_pool, size))

    def run(self, work: Callable[[], T]) -> T:
        """Wait for `work`, run with the caller's contextvars. Without gevent it runs in place."""
        if not under_gevent() or _way_home():
            return work()
        return _run_away_from_home(self._pool(), work)

    def run_with_room_for_a_loop(self, work: Callable[[], T]) -> T:
        """Like `run`, on a thread that is free to start an event loop."""
        if not _loop_is_running() or (under_gevent() and not _way_home()):
            return self.run(work)
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(copy_context().run, work).result()

    def run_async(self, start: Callable[[], Awaitable[T]]) -> T:
        """Await `start()` on an event loop that exists for this one call."""

        async def main() -> T:
            return await start()

        def work() -> T:
            # With a factory, the runner leaves the thread's default loop as the host had it.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                return runner.run(main())

        return self.run_with_room_for_a_loop(work)


def at_home(work: Callable[..., T], *args: Any) -> T:
    """Run `work` on the greenlet that is waiting for this native thread, or else in place.

    gevent's sockets and locks belong to the thread that made them, so pools must be used there.
    """
    send = _way_home()
    if send is None:
        return work(*args)
    errand = _Errand(partial(work, *args))
    send(errand)
    return errand.wait()


class _Errand(Generic[T]):
    """Work that one thread runs and another waits for."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._error: BaseException | None = None
        self._done = _unpatched("allocate_lock")()
        self._done.acquire()

    def run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self._done.release()

    def wait(self) -> T:
        self._done.acquire()
        if self._error is not None:
            raise self._error
        return self._value


_ways_home: dict[int, Callable[[_Errand[Any]], None]] = {}


def _way_home() -> Callable[[_Errand[Any]], None] | None:
    return _ways_home.get(_unpatched("get_ident")()) if _ways_home else None


def _run_away_from_home(pool: Any, work: Callable[[], T]) -> T:
    import gevent
    import gevent.queue

    inbox: gevent.queue.Queue[_Errand[Any] | None] = gevent.queue.Queue()
    loop: Any = gevent.get_hub().loop
    send = partial(loop.run_callback_threadsafe, inbox.put)
    trip = _Errand(partial(copy_context().run, work))

    def away() -> None:
        thread = _unpatched("get_ident")()
        _ways_home[thread] = send
        trip.run()
        del _ways_home[thread]

    def run_errands() -> None:
        while (errand := inbox.get()) is not None:
            errand.run()

    pool.spawn(away).rawlink(lambda _: inbox.put(None))
    try:
        run_errands()
    except BaseException:
        # This greenlet was killed. The thread still needs someone to hand its connection back to.
        gevent.spawn(run_errands)
        raise
    return trip.wait()


def _thread_pool(size: int) -> Any:
    from gevent.threadpool import ThreadPool

    return ThreadPool(size)


def _unpatched(name: str) -> Any:
    from gevent.monkey import get_original

    return get_original("_thread", name)


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


native_threads = NativeThreads()
