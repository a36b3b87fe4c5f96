"""One module for each ORM. Nothing else imports one, and each is imported when met."""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from flask_mcp.definitions.settings import Settings
from flask_mcp.definitions.users import Caller
from flask_mcp.services.database.drivers import Driver
from flask_mcp.services.database.sources import Address, Source
from flask_mcp.services.database.transaction import Transaction

if TYPE_CHECKING:
    from flask_mcp.services.database.work import UnitOfWork

Notes = Callable[[], dict[str, Any]]
"""Gives the namespace in which the app keeps things for a request."""

C = TypeVar("C", bound=Caller | None)

_MAX_KNOWN = 4096
_known: dict[Hashable, Hashable] = {}
"""Whose each recent token was. That only says in whose turn to wait, and lets nobody in."""


class ORM(Protocol):
    """An ORM as the app has set it up."""

    def address(self) -> Address:
        """How to reach its default database as it would, on a connection of our own."""

    def drivers(self) -> Sequence[type[Driver]]:
        """Those of all its databases, as far as they are known outside a request."""

    def home(self, *, shared: bool) -> Source:
        """For the library's own work in its default database."""

    def stay(self) -> "Stay":
        """Start a request."""


class Stay(Protocol):
    """An ORM's part in one request."""

    def choose_isolation(self, level: str) -> None:
        """For the transactions that the token loader and the hooks begin."""

    def wait_as(self, user: Hashable) -> bool:
        """Take connections from the app's pool in this user's turn.

        Says whether it could keep those that it has. If not, their work is undone.
        """

    def capture(self) -> object:
        """Note, on the request's own thread, what a call is to join.

        The answer stays the same for as long as the open transaction does.
        """

    def can_change_threads(self) -> bool: ...

    def kept_open(self) -> AbstractContextManager[object]:
        """Keep the teardown of a request inside this one from closing what this one still needs."""

    def link(self, work: "UnitOfWork") -> "Link": ...

    def end(self) -> None: ...


class Link(Protocol):
    """An ORM's part in one call. Its methods are called in this order."""

    @property
    def orm(self) -> ORM: ...

    def join(self) -> None:
        """Put a guard in the place of each connection that the ORM has or takes."""

    def main(self) -> Transaction:
        """The transaction on its default database."""

    def flush(self) -> None: ...

    def prepare(self) -> None:
        """Do all of the ORM's commit but the database's own."""

    def settle(self) -> None:
        """Bring the ORM's idea of its transaction in line with the call's outcome."""

    def leave(self) -> None: ...


class Visit:
    """What the app's ORMs have open in one request."""

    def __init__(self, orms: Sequence[ORM] = ()) -> None:
        self.stays = [orm.stay() for orm in orms]

    def choose_isolation(self, level: str) -> None:
        for stay in self.stays:
            stay.choose_isolation(level)

    def load_in_turn(self, hint: Hashable, load: Callable[[], C]) -> C:
        """Load the caller of a request that may hold a connection for long.

        The loader takes that connection before anybody knows whose it is, so `hint` stands for
        them. If they turn out to have their share already, they wait and are loaded again.
        """
        self._wait_as(supposed := _known.get(hint, hint))
        caller = load()
        if caller is None or caller.identity == supposed:
            return caller
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        _known[hint] = caller.identity
        return caller if self._wait_as(caller.identity) else load()

    def capture(self) -> list[object]:
        return [stay.capture() for stay in self.stays]

    def can_be_handed_over(self, captured: list[object]) -> bool:
        """Whether another thread would find all as it was when it was captured."""
        return self.capture() == captured and all(each.can_change_threads() for each in self.stays)

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        with ExitStack() as stack:
            for stay in self.stays:
                stack.enter_context(stay.kept_open())
            yield

    def end(self) -> None:
        while self.stays:
            self.stays.pop().end()

    def _wait_as(self, user: Hashable) -> bool:
        return False not in [stay.wait_as(user) for stay in self.stays]


def check_session(session: Any) -> None:
    from flask_mcp.services.database.orms.sqlalchemy import check_is_scoped

    check_is_scoped(session)


def of_session(session: Any, settings: Settings, notes: Notes) -> ORM:
    from flask_mcp.services.database.orms.sqlalchemy import SQLAlchemy

    return SQLAlchemy(session, settings, notes)


def of_django(settings: Settings) -> ORM | None:
    if "django.db" not in sys.modules:
        return None
    from flask_mcp.services.database.orms.django import Django

    return Django(settings) if Django.is_set_up() else None
