"""Native threads beside gevent's, for event loops and for calls that block in C."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from flask_mcp.concurrency.basics import PerProcess, native_lock, spawn, under_gevent, unpatched
from flask_mcp.concurrency.census import census
from flask_mcp.concurrency.handoffs import Handoff, HubExecutor, run_off_the_hub, way_to_the_hub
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
        if not under_gevent() or way_to_the_hub():
            return work()
        shares = self._shares()
        turn = shares.take(user, seconds)
        try:
            return run_off_the_hub(self._pool(), work)
        finally:
            shares.give_back(turn)

    def run_with_room_for_a_loop(
        self, work: Callable[[], T], user: Hashable = None, seconds: float | None = None
    ) -> T:
        """Like `run`, on a thread that is free to start an event loop."""
        if not _loop_is_running() or (under_gevent() and not way_to_the_hub()):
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


def aside(work: Callable[[], T], hold: float = 0) -> T:
    """Run a call that blocks in C on a native thread, so that other greenlets go on meanwhile.

    For the first `hold` seconds they do not. Without gevent, the call runs in place.
    """
    if not under_gevent() or way_to_the_hub():
        return work()
    handoff = Handoff(partial(copy_context().run, work))
    outcome = _blocking_calls().spawn(census().timed(handoff.run))
    if not (hold and handoff.ends_within(hold)):
        outcome.wait()
    return handoff.wait()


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


@contextmanager
def native_alarm(seconds: float, ring: Callable[[], object]) -> Iterator[None]:
    """Call `ring` on another thread if the block takes too long, and never once it has ended."""
    running, ringing = native_lock(), native_lock()

    def wait() -> None:
        if not running.acquire(timeout=seconds):
            with ringing:
                if running.locked():
                    ring()

    running.acquire()
    spawn_native(wait)
    try:
        yield
    finally:
        with ringing:
            running.release()


def is_alone(*, may_wait: bool = False) -> bool:
    """Whether this is a gevent worker in which no other thread has work.

    Until the caller switches, nothing else can then see what it does. With `may_wait`, calls that
    were only just put `aside` get a moment to end.
    """
    if not under_gevent() or way_to_the_hub():
        return False
    return (threads := census()).is_alone() or (may_wait and threads.is_alone_soon())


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
        if (send := way_to_the_hub()) is not None:
            asgiref.SyncToAsync.context_to_thread_executor[context] = HubExecutor(send)
        yield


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
