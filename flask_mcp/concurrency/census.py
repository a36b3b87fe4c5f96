"""Which native threads a gevent worker has, and whether any of them has work."""

import _thread
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from flask_mcp.concurrency.basics import PerProcess

_BRIEF = 0.02  # seconds after which a call on another thread is no longer worth waiting for


class Census:
    """A thread that it cannot account for counts as one at work."""

    def __init__(self) -> None:
        import gevent

        self._gevent = gevent
        self.pools: list[Any] = []
        self._sleepers: list[None] = []
        self._started: dict[object, float] = {}

    @contextmanager
    def asleep(self) -> Iterator[None]:
        self._sleepers.append(None)
        try:
            yield
        finally:
            self._sleepers.pop()

    def timed(self, work: Callable[[], None]) -> Callable[[], None]:
        """For a call that is likely to be brief, and that `is_alone_soon` may wait for."""
        self._started[work] = monotonic()

        def run() -> None:
            work()
            del self._started[work]

        return run

    def is_alone(self) -> bool:
        if not (hub := self._gevent.get_hub()).main_hub:  # The server has threads of its own.
            return False
        others, idle = _thread._count(), len(self._sleepers)
        for pool in (hub.threadpool, *self.pools):
            if len(pool):
                return False
            idle += pool.size
        return others == idle

    def is_alone_soon(self) -> bool:
        """Without such a lull, each call that went to a thread would send the next one there."""
        until = min(self._started.copy().values(), default=0) + _BRIEF
        while self._started and monotonic() < until:
            self._gevent.sleep(0.001)
        return self.is_alone()


census = PerProcess(Census)
