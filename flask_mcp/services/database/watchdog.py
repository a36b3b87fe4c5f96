"""Ends the waits that neither the database nor the waiter can end.

One is for a server that has gone silent: `statement_timeout` needs one that answers, and libpq has
no read timeout. The other is under gevent, for a lock. The app's own queries stop the whole worker,
so one that wants a lock of a suspended tool would wait for ever. The tool then gives way.
"""

import logging
from time import monotonic
from typing import Any

from flask_mcp import concurrency
from flask_mcp.services.database.drivers.base import Driver

_TICK, _TICK_UNDER_GEVENT = 0.5, 0.04
_STALL = 0.07  # seconds for which a worker is seen to stand still before we ask why
_GRACE = 2  # seconds past the deadline in which the server may still answer
_TIME_TO_END = 5  # seconds that a COMMIT or a ROLLBACK gets, however late it starts

# A write that never lets the app's pages run cannot be in their way. So a worker that has pages to
# serve waits a moment for each statement of a transaction that has written, and longer once that
# has proved needed.
_HOLD, _LONG_HOLD, _HOLD_LASTS = 0.002, 0.05, 300


class Pages:
    """When this process last served one of the app's own, whose queries may stop the worker."""

    last_seen = -float("inf")

    def note(self) -> None:
        self.last_seen = monotonic()


apps_pages = Pages()


class Watch:
    __slots__ = ("_dog", "driver", "gave_way", "greenlet", "until")

    def __init__(self, dog: "Watchdog", driver: Driver) -> None:
        self._dog = dog
        self.driver = driver
        self.until = driver.deadline.at + _GRACE
        self.greenlet: Any = concurrency.current_greenlet()
        self.gave_way = False

    def allow_ending(self) -> None:
        """A COMMIT or a ROLLBACK follows. It frees its locks by itself, so it need not give way."""
        with self._dog.lock:
            self.until, self.greenlet = max(self.until, monotonic() + _TIME_TO_END), None

    def resume(self) -> None:
        self.greenlet = concurrency.current_greenlet()

    def end(self) -> None:
        # Under the lock, so that a connection is never cut once it is back in its pool.
        with self._dog.lock:
            self._dog.watches.pop(self, None)


class Watchdog:
    """One native thread for the worker, which runs only while there are transactions to watch."""

    def __init__(self) -> None:
        # The garbage collector may return a connection, and so end a watch, at any point.
        self.lock = concurrency.brief_lock(reentrant=True)
        self.watches: dict[Watch, None] = {}  # in order
        self._running = False
        self._stalls: concurrency.Stalls | None = None
        self._last_in_the_way = -float("inf")

    def hold(self, *, is_a_hook: bool = False) -> float:
        """A hook mostly commits right after its write, and would block anyway on a page."""
        since = monotonic() - _HOLD_LASTS
        if self._last_in_the_way > since:
            return _LONG_HOLD
        if apps_pages.last_seen > since:
            return _LONG_HOLD if is_a_hook else _HOLD
        return 0

    def watch(self, driver: Driver) -> Watch:
        watch = Watch(self, driver)
        if watch.greenlet is not None and self._stalls is None:
            self._stalls = concurrency.Stalls()
        with self.lock:
            self.watches[watch] = None
            must_start, self._running = not self._running, True
        if must_start:
            concurrency.spawn_native(self._patrol)
        return watch

    def _patrol(self) -> None:
        while True:
            concurrency.native_sleep(_TICK_UNDER_GEVENT if self._stalls else _TICK)
            with self.lock:
                for watch in [each for each in [*self.watches] if each.until < monotonic()]:
                    self.watches.pop(watch, None)
                    watch.driver.cut()
                if not self.watches:
                    self._running = False
                    return
            if self._stalls and (seconds := self._stalls.look()) > _STALL:
                try:
                    self._clear_the_way(seconds)
                except Exception as error:
                    # Handlers take gevent's locks, which the stalled greenlet may be holding.
                    self._stalls.later(_complain, error)

    def _clear_the_way(self, seconds: float) -> None:
        with self.lock:
            # A call's watch stands in for that of its request, on the same connection.
            newest = {id(each.driver.connection): each for each in [*self.watches]}.values()
            suspended = {w.driver: w for w in newest if concurrency.is_suspended(w.greenlet)}
        for kind in {type(driver) for driver in suspended}:
            for driver in kind.in_the_way([d for d in suspended if type(d) is kind], seconds):
                watch = suspended[driver]
                with self.lock:
                    if watch in self.watches and concurrency.is_suspended(watch.greenlet):
                        driver.give_way()
                        watch.gave_way, watch.greenlet = True, None
                        self._last_in_the_way = monotonic()


def _complain(error: Exception) -> None:
    logging.getLogger("flask_mcp").warning("A tool could not be made to give way: %s", error)


watchdog = concurrency.PerProcess(Watchdog)
