"""When a call must stop: at its deadline, or when its client cancels it."""

from collections.abc import Callable, Hashable
from time import monotonic

from flask_mcp.definitions.errors import Cancelled, timed_out


class Cancellation:
    def __init__(self) -> None:
        self.requested = False
        self._interrupts: list[Callable[[], object]] = []

    def on_request(self, interrupt: Callable[[], object]) -> None:
        self._interrupts.append(interrupt)

    def request(self) -> None:
        self.requested = True
        self.repeat()

    def repeat(self) -> None:
        """An interrupt is lost on a query that is only about to start, so it is sent again."""
        for interrupt in self._interrupts if self.requested else ():
            interrupt()


class Deadline:
    __slots__ = ("at", "cancellation", "whose")

    def __init__(
        self, seconds: float, cancellation: Cancellation | None = None, whose: Hashable = None
    ) -> None:
        self.at = monotonic() + seconds
        self.cancellation = cancellation
        self.whose = whose
        """The user in whose turn it waits for a connection or a thread. `None` is the library."""

    def check(self) -> float:
        """The seconds that are left. Raises if the call should not go on."""
        if self.cancellation is not None and self.cancellation.requested:
            raise Cancelled
        left = self.at - monotonic()
        if left <= 0:
            raise timed_out()
        return left

    def on_cancel(self, interrupt: Callable[[], object]) -> None:
        if self.cancellation is not None:
            self.cancellation.on_request(interrupt)
