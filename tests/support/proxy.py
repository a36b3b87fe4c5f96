"""A TCP proxy on loopback that can drop connections around a COMMIT, or fall silent."""

import socket
import threading
from contextlib import suppress

_COMMITS = (b"COMMIT\0", b"\3COMMIT")  # as PostgreSQL and MariaDB are told


class Proxy:
    def __init__(self, target_port):
        self.at_commit = lambda: None
        """Gives "before" or "after" to drop the connection on that side of a COMMIT."""
        self.is_silent = False
        self.dropped = 0
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = {self._listener}
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._close(*self._sockets)

    def in_front_of(self, url):
        return url.replace(f":{self._target[1]}/", f":{self.port}/")

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._sockets |= {client, server}
                lose_reply = threading.Event()
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(
                        target=self._pump, args=(*ends, lose_reply), daemon=True
                    ).start()

    def _pump(self, source, sink, is_to_server, lose_reply):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                side = self.at_commit() if is_to_server and data.endswith(_COMMITS) else None
                if side == "before" or (lose_reply.is_set() and not is_to_server):
                    self.dropped += 1
                    break
                if side == "after":
                    lose_reply.set()
                if not self.is_silent:
                    sink.sendall(data)
        self._close(source, sink)

    def _close(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
