"""A transaction's hold on a connection, from taking it to giving it back."""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from flask_mcp.services.database import drivers
from flask_mcp.services.database.drivers import Driver
from flask_mcp.services.database.sources import Lease, Source
from flask_mcp.services.database.watchdog import Watch, watchdog
from flask_mcp.services.deadline import Deadline
from flask_mcp.services.egress.sockets import sockets_allowed

_NO_LOCK = nullcontext()


class Loan:
    """While it lasts, the watchdog and a cancellation can reach the connection. After it, not."""

    lease: Lease
    watch: Watch
    _driver: Driver | None = None

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._attributes: dict[str, Any] = {}
        self._lock = threading.Lock() if deadline.cancellation else _NO_LOCK
        deadline.on_cancel(self._interrupt)

    def take(self, source: Source) -> Driver:
        with sockets_allowed():
            lease = source(self._deadline)
        try:
            kind = drivers.for_connection(lease.connection)
            driver = kind(lease.connection, self._deadline, is_ours=lease.is_ours)
        except BaseException:
            lease.give_back(False)
            raise
        self.lease, self.watch, self._driver = lease, watchdog().watch(driver), driver
        return driver

    def set_for_now(self, connection: Any, name: str, value: Any) -> None:
        self._attributes.setdefault(name, getattr(connection, name, None))
        setattr(connection, name, value)

    def give_back(self, clear_up: Callable[[Driver], None]) -> None:
        """Raises nothing: the outcome is settled by now, and must be reported as it is."""
        with self._lock:
            driver, self._driver = self.watch.driver, None
        is_fit = False
        try:
            self.watch.allow_ending()
            for name, value in self._attributes.items():
                setattr(driver.connection, name, value)
            clear_up(driver)
            is_fit = not (driver.is_lost() or driver.is_spoiled)
        except Exception:
            _log_failure(driver)
        finally:
            self.watch.end()
            # The lender's function may hold the transaction, which would be a cycle.
            give_back, self.lease.give_back = self.lease.give_back, bool
            try:
                give_back(is_fit)
            except Exception:
                _log_failure(driver)

    def _interrupt(self) -> None:
        # Under the lock, so that it cannot hit the next call that uses this connection.
        with self._lock:
            if self._driver is not None:
                self._driver.interrupt()


def _log_failure(driver: Driver) -> None:
    if not driver.is_lost():  # A lender may well try to commit a connection that is lost.
        logging.getLogger("flask_mcp").exception("Giving a connection back failed.")
