"""Refuses the sockets that a strict toolkit's tools open for themselves.

This catches mistakes. It is no sandbox: C libraries, subprocesses and threads get past it.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any

from flask_mcp.definitions.errors import LibraryError

_WAYS_OUT = frozenset({"socket.connect", "socket.sendto"})
_strict_toolkit: ContextVar[str | None] = ContextVar("flask_mcp.strict_toolkit", default=None)


class EgressDenied(LibraryError):
    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message, code="EGRESS_DENIED", data=fix)


@cache
def install_guard() -> None:
    """An audit hook cannot be removed, so this waits until a strict toolkit is registered."""
    sys.addaudithook(_audit)


@contextmanager
def sockets_refused(toolkit: str | None) -> Iterator[None]:
    token = _strict_toolkit.set(toolkit)
    try:
        yield
    finally:
        _strict_toolkit.reset(token)


def sockets_allowed() -> AbstractContextManager[None]:
    return sockets_refused(None)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _WAYS_OUT and (toolkit := _strict_toolkit.get()) and not _is_logging():
        arguments[0].close()  # Callers clean up after an OSError, but not after ours.
        raise EgressDenied(
            "This tool tried to open a connection that it may not.",
            f"Use ctx.fetch in the toolkit {toolkit!r}, or give it strict_egress=False.",
        )


def _is_logging() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not logging.Logger.callHandlers.__code__:
        frame = frame.f_back
    return frame is not None
