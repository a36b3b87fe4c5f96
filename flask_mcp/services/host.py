"""What the lower layers may know of the app that they serve."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.users import Caller


class Errand(NamedTuple):
    """Work that needs a request of its own, long after the one that asked for it."""

    id: str
    tool: str
    request: dict[str, Any]
    """What was kept of that one: its `http` environ, its `owner` and its `arguments`."""
    isolation: str | None
    stand_ins: Any
    work: Callable[[Any], None]
    """Is given the `Requester`."""


class Host:
    """An adapter fills this in for its framework."""

    app: Any = None
    """The sender of signals."""

    def orm_session(self) -> Any:
        """The app's scoped session, if it has one that can be found."""

    def notes(self) -> dict[str, Any]:
        """The namespace in which the app keeps things for the present request."""
        return {}

    def context(self) -> AbstractContextManager[object]:
        """Enter the app, unless this thread is in it."""
        return nullcontext()

    def remember(self, server: ServerDefinition, caller: Caller) -> Any:
        """What an errand needs to load this user again, as JSON."""
        raise NotImplementedError

    def run_errand(self, errand: Errand) -> None:
        """Load the user, run the app's hooks and then, unless one of them refuses, the work."""
        raise NotImplementedError

    def is_debugging(self) -> bool:
        return False

    def report(self, exception: BaseException) -> None:
        """Tell the app's error trackers of an unexpected exception, as Flask does of a view's."""
