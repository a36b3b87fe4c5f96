"""Notice that the WSGI server is stopping, so that a listener does not keep it waiting.

WSGI has no word for that, and the signal handlers are the server's. So we only look.
"""

import os
import signal
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from flask_mcp.concurrency.basics import under_gevent, unpatched

_DESCRIPTORS = "/proc/self/fd"


class _Socket(NamedTuple):
    descriptor: int
    inode: int
    port: str


class Shutdown:
    """Watches the server of one worker."""

    def __init__(self) -> None:
        self._sockets: list[_Socket] = []
        self._port: str | None = None

    def has_begun(self, environ: dict[str, Any]) -> bool:
        server = environ.get("SERVER_SOFTWARE", "")
        if server.startswith("gunicorn"):
            worker = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
            return not getattr(worker, "alive", True)
        return server.startswith("Granian") and not self._is_accepting(environ["SERVER_PORT"])

    def _is_accepting(self, port: str) -> bool:
        """Granian closes its socket, and then waits for its open responses, by default for ever."""
        if any(_inode(each.descriptor) == each.inode for each in self._sockets):
            return True
        try:
            found = list(_listening())
        except OSError:  # Only Linux tells.
            return True
        # The app may listen too, as for metrics. And ProxyFix may name a port that is not ours.
        if self._port is None and any(each.port == port for each in found):
            self._port = port
        self._sockets = found = [each for each in found if self._port in (None, each.port)]
        return bool(found)


def _listening() -> Iterator[_Socket]:
    for descriptor in map(int, os.listdir(_DESCRIPTORS)):
        with suppress(OSError):
            if (inode := _inode(descriptor)) and (port := _port_listened_on(descriptor)):
                yield _Socket(descriptor, inode, port)


def _inode(descriptor: int) -> int | None:
    with suppress(OSError):
        if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
            return status.st_ino
    return None


def _port_listened_on(descriptor: int) -> str | None:
    """As in Granian's environ, a path counts as port 0."""
    # gevent's class would switch the socket's mode, and so would a default timeout without `type`.
    plain = unpatched("socket", "socket") if under_gevent() else socket.socket
    borrowed = plain(type=socket.SOCK_NONBLOCK, fileno=descriptor)
    try:
        if not borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return None
        address = borrowed.getsockname()
        return str(address[1]) if isinstance(address, tuple) else "0"
    finally:
        borrowed.detach()
