"""A bounded queue from a tool to the generator that sends its events."""

import threading
from collections import deque
from time import monotonic
from typing import Generic, TypeVar

from flask_mcp import concurrency

T = TypeVar("T")

CAPACITY = 128
_BURST = 0.002  # seconds within which events are left to go out together


class Channel(Generic[T]):
    """A queue that either end can close. A full one makes the sender wait."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._next_turn = 0.0
        self.is_closed = False

    def put(self, item: T, seconds: float) -> bool:
        """Wait up to `seconds` for room. Says whether the item was taken."""
        with self._changed:
            if not self._changed.wait_for(self._has_room, seconds) or self.is_closed:
                return False
            self._items.append(item)
            self._changed.notify_all()
        if monotonic() > self._next_turn:  # Or a busy greenlet would never let the reader run.
            concurrency.give_way()
            self._next_turn = monotonic() + _BURST
        return True

    def take(self, seconds: float) -> list[T]:
        """All that is queued. Empty if nothing came in time, or once closed and drained."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self.is_closed, seconds)
            items = list(self._items)
            self._items.clear()
            self._changed.notify_all()
            return items

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def _has_room(self) -> bool:
        return len(self._items) < CAPACITY or self.is_closed
