"""Places, such as connections or threads, that no one user can keep from all others."""

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable

from flask_mcp.concurrency.basics import brief_lock


class NoTurn(TimeoutError):
    """No place came free in time."""


class Turn:
    """One user's hold on one place."""

    __slots__ = ("is_spare", "served", "user")

    is_spare: bool
    served: threading.Lock

    def __init__(self, user: Hashable) -> None:
        self.user = user


class Shares:
    """One user may hold `size` places. When others wait for them, the users take turns.

    Turns are of no help while no place comes free, so there are `spare` ones beside those. A user
    gets one only while they hold fewer places than there are spare ones left. So a lone user gets
    none, and nobody who holds a place gets the last.

    Nothing is kept of a user who neither holds a place nor waits for one.
    """

    def __init__(self, size: int, spare: int) -> None:
        self._lock = brief_lock()
        self._free = self._size = size
        self._spare = min(spare, size)
        self._held: dict[Hashable, int] = {}
        self._queues: OrderedDict[Hashable, deque[Turn]] = OrderedDict()

    def take(self, user: Hashable, seconds: float | None) -> Turn:
        turn = Turn(user)
        with self._lock:
            if self._has_room_for(user):
                self._seat(turn)
                return turn
            turn.served = threading.Lock()
            turn.served.acquire()
            self._queues.setdefault(user, deque()).append(turn)
        try:
            if turn.served.acquire(timeout=-1 if seconds is None else seconds):
                return turn
            raise NoTurn
        except BaseException:
            self._stop_waiting(turn)
            raise

    def give_back(self, turn: Turn) -> None:
        with self._lock:
            self._unseat(turn)
            if self._queues:
                self._hand_over()

    def pass_to(self, user: Hashable, turn: Turn) -> bool:
        """Count a turn as that of another user. If they have no right to it, it is given back."""
        with self._lock:
            self._unseat(turn)
            turn.user = user
            if has_a_right := self._has_room_for(user):
                self._seat(turn)
            self._hand_over()
        return has_a_right

    def _has_room_for(self, user: Hashable) -> bool:
        return self._held.get(user, 0) < (self._size if self._free else self._spare)

    def _seat(self, turn: Turn) -> None:
        self._held[turn.user] = self._held.get(turn.user, 0) + 1
        turn.is_spare = not self._free
        if turn.is_spare:
            self._spare -= 1
        else:
            self._free -= 1

    def _unseat(self, turn: Turn) -> None:
        if others := self._held.pop(turn.user) - 1:
            self._held[turn.user] = others
        if turn.is_spare:
            self._spare += 1
        else:
            self._free += 1

    def _hand_over(self) -> None:
        while queue := self._next_queue():
            turn = queue.popleft()
            if queue:
                self._queues.move_to_end(turn.user)
            else:
                del self._queues[turn.user]
            self._seat(turn)
            turn.served.release()

    def _next_queue(self) -> deque[Turn] | None:
        """Only users who hold a place are passed over, so the search is short however many wait."""
        # Slow calls would gather every place even in equal turns, so who has half of them is last.
        for limit in (self._size / 2, self._size) if self._free else (self._spare,):
            for user in self._queues if limit else ():
                if self._held.get(user, 0) < limit:
                    return self._queues[user]
        return None

    def _stop_waiting(self, turn: Turn) -> None:
        with self._lock:
            if turn in (queue := self._queues.get(turn.user, deque())):
                queue.remove(turn)
                if not queue:
                    del self._queues[turn.user]
                return
        self.give_back(turn)  # It was served just as it gave up.
