"""Tell from a native thread that a blocking call has stopped a gevent worker."""

import gc
import sys
from collections.abc import Callable
from time import monotonic
from types import FrameType
from typing import Any

from flask_mcp.concurrency.basics import under_gevent, unpatched


class Stalls:
    """Watches the hub of the thread that makes it.

    The worker stands still if its hub answers no ping and its thread stays at one instruction.
    A busy hub may be slow to answer, but its thread moves.
    """

    def __init__(self) -> None:
        import gevent

        self._loop: Any = gevent.get_hub().loop
        self._thread = unpatched("get_ident")()
        self._is_answered = True
        self._place: object = None
        self._since = 0.0

    def look(self) -> float:
        """For how many seconds the worker has been seen to stand still."""
        if self._is_answered:
            self._is_answered, self._place = False, None
            self._loop.run_callback_threadsafe(self._answer)
            return 0
        frame = _frame_of(self._thread)
        if (place := (frame, frame and frame.f_lasti)) != self._place:
            self._place, self._since = place, monotonic()
        return monotonic() - self._since

    def later(self, work: Callable[..., object], *args: Any) -> None:
        """Run `work` on a greenlet, once the worker moves again."""
        import gevent

        self._loop.run_callback_threadsafe(gevent.spawn, work, *args)

    def _answer(self) -> None:
        self._is_answered = True


def _frame_of(thread: int) -> FrameType | None:
    """Before Python 3.11.8, a collection that starts during this look crashes the process."""
    must_pause = sys.version_info < (3, 11, 8) and gc.isenabled()
    try:
        if must_pause:
            gc.disable()
        return sys._current_frames().get(thread)
    finally:
        if must_pause:
            gc.enable()


def current_greenlet() -> Any:
    """`None` without gevent."""
    if not under_gevent():
        return None
    import gevent

    return gevent.getcurrent()


def is_suspended(greenlet: Any) -> bool:
    return greenlet is not None and greenlet.gr_frame is not None
