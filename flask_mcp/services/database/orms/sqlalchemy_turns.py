"""Keep one user's calls from taking all of the app's own pool.

That pool is not ours to change or to enlarge. So a call waits for its user's turn before its
session takes a connection, and a fifth of the pool is left to other users and to the app's pages.
"""

import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from sqlalchemy.engine import Connection
from sqlalchemy.pool import QueuePool

from flask_mcp.concurrency import NoTurn, PerProcess, Shares, Turn, on_the_hub, spawn
from flask_mcp.services.database.pool import PoolTimeout
from flask_mcp.services.database.work import active_work

_FIX = "This user has their share of the app's pool. See its pool_size and max_overflow."

_shares: weakref.WeakKeyDictionary[Any, PerProcess[Shares] | None] = weakref.WeakKeyDictionary()


class Turns:
    """Those of one request: one for each pool from which its session has a connection."""

    _has_ended = False

    def __init__(self, session: Any, user: Hashable, owner: object) -> None:
        self._session = session
        self._user = user
        self._taken: dict[Any, tuple[Shares, Turn]] = {}
        self._lock = threading.Lock()  # Several of a tool's threads may be the first to query.
        self._usual = vars(session).get("get_bind")
        session.get_bind = partial(self._get_bind, session.get_bind)
        # If one of the app's teardown functions raises, Flask skips ours.
        self._finalizer = weakref.finalize(owner, spawn, self._stop)
        self._finalizer.atexit = False

    def take(self, bind: Any) -> None:
        if isinstance(bind, Connection) or (pool := bind.pool) in self._taken or self._has_ended:
            return
        if (shares := _shares_of(pool)) is not None:
            on_the_hub(self._wait, pool, shares())

    def pass_to(self, user: Hashable) -> bool:
        """If that user must wait, the session is rolled back, so that it holds nothing."""
        self._user = user
        for pool, (shares, turn) in list(self._taken.items()):
            if not shares.pass_to(user, turn):
                del self._taken[pool]
                self._session.rollback()
                self._give_back()
                return False
        return True

    def give_back_unused(self) -> None:
        """A token loader that has ended its transaction leaves a tool that may need no database."""
        if not self._session.in_transaction():
            self._give_back()

    def end(self) -> None:
        self._finalizer.detach()
        self._stop()
        vars(self._session).pop("get_bind", None)
        if self._usual is not None:
            self._session.get_bind = self._usual

    def _get_bind(self, usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.take(bind := usual(*args, **kwargs))
        return bind

    def _wait(self, pool: Any, shares: Shares) -> None:
        with self._lock:
            if pool in self._taken:
                return
            seconds = pool.timeout()
            if (work := active_work.get()) is not None and not work.is_settling:
                left = work.rules.deadline.check()
                seconds = left if seconds is None else min(seconds, left)
            try:
                self._taken[pool] = shares, shares.take(self._user, seconds)
            except NoTurn:
                raise PoolTimeout(_FIX) from None
        if self._has_ended:  # This is a thread that the tool has left behind.
            self._give_back()

    def _stop(self) -> None:
        self._has_ended = True
        self._give_back()

    def _give_back(self) -> None:
        for pool in list(self._taken):
            if (taken := self._taken.pop(pool, None)) is not None:
                taken[0].give_back(taken[1])


def _shares_of(pool: Any) -> PerProcess[Shares] | None:
    """`None` for a pool that has no limit, or is too small to leave any of it."""
    try:
        return _shares[pool]
    except KeyError:
        is_bounded = isinstance(pool, QueuePool) and pool.size() > 0 and pool._max_overflow >= 0
        most = pool.size() + pool._max_overflow if is_bounded else 0
        shares = PerProcess(partial(Shares, most - most // 5, most // 5)) if most >= 5 else None
        return _shares.setdefault(pool, shares)
