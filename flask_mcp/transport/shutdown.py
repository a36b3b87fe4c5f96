"""Notice that the WSGI server is stopping, so that a listener does not keep it waiting.

WSGI has no word for that, and the signal handlers are the server's. So we only look.
"""

import os
import signal
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from flask_mcp.concurrency.basics import under_gevent, unpatched


class Shutdown:
    """Watches the server of one worker."""

    def __init__(self) -> None:
        self._sockets: dict[int, int] = {}
        """The inode of each listening socket, by its descriptor."""

    def has_begun(self, environ: dict[str, Any]) -> bool:
        server = environ.get("SERVER_SOFTWARE", "")
        if server.startswith("gunicorn"):
            worker = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
            return not getattr(worker, "alive", True)
        return server.startswith("Granian") and self._has_closed_its_port(environ["SERVER_PORT"])

    def _has_closed_its_port(self, port: str) -> bool:
        """Granian does that first, and then waits for its open responses, by default for ever."""
        if self._sockets and all(_inode(each) == inode for each, inode in self._sockets.items()):
            return False
        found = dict(_listening_on(port))
        self._sockets = found or self._sockets
        return bool(self._sockets) and not found


def _listening_on(port: str) -> Iterator[tuple[int, int]]:
    """This process's sockets that accept on that port, where a path counts as 0. Only on Linux."""
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if (inode := _inode(descriptor)) and _accepts_on(descriptor, port):
                    yield descriptor, inode


def _inode(descriptor: int) -> int | None:
    with suppress(OSError):
        if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
            return status.st_ino
    return None


def _accepts_on(descriptor: int, port: str) -> bool:
    # gevent's class would switch the socket's mode, and so would a default timeout without `type`.
    plain = unpatched("socket", "socket") if under_gevent() else socket.socket
    borrowed = plain(type=socket.SOCK_NONBLOCK, fileno=descriptor)
    try:
        if not borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return False
        address = borrowed.getsockname()
        return port == (str(address[1]) if isinstance(address, tuple) else "0")
    finally:
        borrowed.detach()
