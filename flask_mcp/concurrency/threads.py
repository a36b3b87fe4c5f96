"""Native threads beside gevent's, and the way back from them."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar

from flask_mcp.concurrency.basics import PerProcess, spawn, under_gevent, unpatched
from flask_mcp.concurrency.census import census
from flask_mcp.concurrency.shares import Shares

T = TypeVar("T")

NATIVE_THREADS = 64
"""How many async tools one gevent worker runs at once for one user. Further ones wait."""


class NativeThreads:
    """Real threads for work that would stall every greenlet of a gevent worker.

    The hub has a pool of its own, but it is small and also does the host app's DNS. A quarter
    more than `size` are started for users whom others have crowded out. Work that has waited
    `seconds` for its user's turn raises `NoTurn`.
    """

    def __init__(self, size: int = NATIVE_THREADS) -> None:
        self._pool = PerProcess(partial(_thread_pool, size + size // 4))
        self._shares = PerProcess(partial(Shares, size, size // 4))

    def run(self, work: Callable[[], T], user: Hashable = None, seconds: float | None = None) -> T:
        """Wait for `work`, run with the caller's contextvars. Without gevent it runs in place."""
        if not under_gevent() or _way_to_the_hub():
            return work()
        shares = self._shares()
        turn = shares.take(user, seconds)
        try:
            return _run_off_the_hub(self._pool(), work)
        finally:
            shares.give_back(turn)

    def run_with_room_for_a_loop(
        self, work: Callable[[], T], user: Hashable = None, seconds: float | None = None
    ) -> T:
        """Like `run`, on a thread that is free to start an event loop."""
        if not _loop_is_running() or (under_gevent() and not _way_to_the_hub()):
            return self.run(work, user, seconds)
        return outside_any_loop(work)

    def run_async(
        self, start: Callable[[], Awaitable[T]], user: Hashable = None, seconds: float | None = None
    ) -> T:
        """Await `start()` on an event loop that exists for this one call."""

        async def main() -> T:
            async with _with_its_own_sync_thread():
                return await start()

        def work() -> T:
            # With a factory, the runner leaves the thread's default loop as the host had it.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                return runner.run(main())

        return self.run_with_room_for_a_loop(work, user, seconds)


def on_the_hub(work: Callable[..., T], *args: Any) -> T:
    """Run `work` on the greenlet that is waiting for this native thread, or else in place.

    gevent's sockets and locks belong to the thread that made them, so pools must be used there.
    """
    send = _way_to_the_hub()
    if send is None:
        return work(*args)
    errand = _Errand(partial(work, *args))
    send(errand)
    return errand.wait()


def aside(work: Callable[[], T], hold: float = 0) -> T:
    """Run a call that blocks in C on a native thread, so that other greenlets go on meanwhile.

    For the first `hold` seconds they do not. Without gevent, the call runs in place.
    """
    if not under_gevent() or _way_to_the_hub():
        return work()
    errand = _Errand(partial(copy_context().run, work))
    outcome = _blocking_calls().spawn(census().timed(errand.run))
    if not (hold and errand.ends_within(hold)):
        outcome.wait()
    return errand.wait()


def outside_any_loop(work: Callable[[], T]) -> T:
    """Run `work` on a thread of its own if this one is running an event loop."""
    if not _loop_is_running():
        return work()
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(copy_context().run, work).result()


def spawn_native(work: Callable[[], object]) -> None:
    """Start a thread that runs even while a gevent worker stands still."""
    if under_gevent():
        unpatched("start_new_thread")(work, ())
    else:
        spawn(work)


def native_sleep(seconds: float) -> None:
    if not under_gevent():
        time.sleep(seconds)
        return
    with census().asleep():
        unpatched("sleep", "time")(seconds)


def is_alone(*, may_wait: bool = False) -> bool:
    """Whether this is a gevent worker in which no other thread has work.

    Until the caller switches, nothing else can then see what it does. With `may_wait`, calls that
    were only just put `aside` get a moment to end.
    """
    if not under_gevent() or _way_to_the_hub():
        return False
    return (threads := census()).is_alone() or (may_wait and threads.is_alone_soon())


class _Errand(Generic[T]):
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


_ways_to_the_hub: dict[int, Callable[[_Errand[Any]], None]] = {}


def _way_to_the_hub() -> Callable[[_Errand[Any]], None] | None:
    return _ways_to_the_hub.get(unpatched("get_ident")()) if _ways_to_the_hub else None


class _HubExecutor(Executor):
    """Runs work, one piece at a time, on the greenlet that waits for this native thread."""

    def __init__(self, send: Callable[[_Errand[Any]], None]) -> None:
        self._send = send

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        self._send(_Errand(run))
        return future


@asynccontextmanager
async def _with_its_own_sync_thread() -> AsyncIterator[None]:
    """For asgiref's `sync_to_async`, on which Django's async ORM rests.

    All calls would share one thread. Under gevent that is a greenlet on the loop's own thread,
    where Django refuses to query.
    """
    if (asgiref := sys.modules.get("asgiref.sync")) is None:
        yield
        return
    async with asgiref.ThreadSensitiveContext() as context:
        if (send := _way_to_the_hub()) is not None:
            asgiref.SyncToAsync.context_to_thread_executor[context] = _HubExecutor(send)
        yield


def _run_off_the_hub(pool: Any, work: Callable[[], T]) -> T:
    import gevent
    import gevent.queue

    inbox: gevent.queue.Queue[_Errand[Any] | None] = gevent.queue.Queue()
    loop: Any = gevent.get_hub().loop
    send = partial(loop.run_callback_threadsafe, inbox.put)
    trip = _Errand(partial(copy_context().run, work))

    def away() -> None:
        thread = unpatched("get_ident")()
        _ways_to_the_hub[thread] = send
        trip.run()
        del _ways_to_the_hub[thread]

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

    census().pools.append(pool := ThreadPool(size))
    return pool


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


native_threads = NativeThreads()
# Far more than a worker has connections: a statement that waits for a lock must never keep the
# holder of that lock from getting a thread. They are started on demand.
_blocking_calls = PerProcess(partial(_thread_pool, 1024))
