"""Let other greenlets run while psycopg2 waits for the server.

psycopg2 does that only through a wait callback, which holds for the whole process and forbids COPY.
A native thread has neither fault, but the trip costs more than most statements do. So where no
other thread is at work, the callback is set for one statement, and is unset before the wait begins.
No other greenlet runs in between, so the app never sees it.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from psycopg2 import extensions, extras

from flask_mcp import concurrency


def is_stock(kind: Any) -> bool:
    """An app's own cursor or connection class may switch greenlets before it sends anything."""
    return getattr(kind, "__module__", "").startswith("psycopg2.")


def cooperatively(connection: Any, run: Callable[[], Any], hold: float = 0) -> Any:
    """Run one statement. For the first `hold` seconds, other greenlets still have to wait.

    The caller has found that `concurrency.is_alone()`.
    """
    if extensions.get_wait_callback() is not None:  # The app has just set one of its own.
        return run()
    begins_first = not connection.autocommit and connection.status == extensions.STATUS_READY
    extensions.set_wait_callback(partial(_wait_unseen, connection, hold, begins_first))
    try:
        return run()
    finally:  # The app may have set one of its own meanwhile.
        if getattr(extensions.get_wait_callback(), "func", None) is _wait_unseen:
            extensions.set_wait_callback(None)


def install_wait_callback(logger: logging.Logger) -> None:
    """Under gevent, let other greenlets run while psycopg2 waits, in the whole process."""
    if concurrency.under_gevent() and extensions.get_wait_callback() is None:
        extensions.set_wait_callback(_wait)
        logger.info(
            "Installed a psycopg2 wait callback, as MCP_GEVENT_WAIT_CALLBACK asks. psycopg2 now "
            "refuses COPY and large objects in this process."
        )


def _wait_unseen(ours: Any, hold: float, begins_first: bool, connection: Any) -> None:
    if connection is not ours:  # The watchdog's, if sending the statement has stalled the worker.
        extras.wait_select(connection)
        return
    extensions.set_wait_callback(None)
    _wait(connection, hold)
    # That was psycopg2's own BEGIN. Without the callback, the statement blocks as in a view.
    if begins_first and extensions.get_wait_callback() is None and concurrency.is_alone():
        extensions.set_wait_callback(partial(_wait_unseen, ours, hold, False))


def _wait(connection: Any, hold: float = 0) -> None:
    while (state := connection.poll()) != extensions.POLL_OK:
        writing, descriptor = state == extensions.POLL_WRITE, connection.fileno()
        if writing or not (hold and concurrency.hold_for_socket(descriptor, hold)):
            hold = 0
            concurrency.wait_for_socket(descriptor, writing=writing)
