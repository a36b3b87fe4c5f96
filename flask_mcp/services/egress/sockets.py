"""Refuses the sockets that a strict toolkit's tools open for themselves.

This catches mistakes. It is no sandbox: C libraries, subprocesses and threads get past it.
"""

import logging
import sys
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any

from flask_mcp.definitions.errors import LibraryError

_strict_toolkit: ContextVar[str | None] = ContextVar("flask_mcp.strict_toolkit", default=None)


class EgressDenied(LibraryError):
    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message, code="EGRESS_DENIED", data=fix)


@cache
def install_guard() -> None:
    """An audit hook cannot be removed, so this waits until a strict toolkit is called."""
    sys.addaudithook(_audit)


class sockets_refused:
    __slots__ = ("_token", "_toolkit")

    def __init__(self, toolkit: str | None) -> None:
        self._toolkit = toolkit

    def __enter__(self) -> None:
        self._token = _strict_toolkit.set(self._toolkit)

    def __exit__(self, *_: object) -> None:
        _strict_toolkit.reset(self._token)


def sockets_allowed() -> AbstractContextManager[None]:
    return sockets_refused(None)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in {"socket.connect", "socket.sendto"}:  # No global, as it outlives them at exit.
        return
    if (toolkit := _strict_toolkit.get()) and not _is_logging():
        if event == "socket.connect":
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
