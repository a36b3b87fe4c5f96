"""A pooled HTTP transport that connects only to addresses that it has checked."""

import socket
import ssl
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from time import monotonic
from typing import Any

import httpcore2
import httpx2

from flask_mcp.services.egress.addresses import is_allowed
from flask_mcp.services.egress.sockets import EgressDenied

NETWORK_ERRORS = (
    httpx2.RequestError,
    httpcore2.NetworkError,
    httpcore2.TimeoutException,
    httpcore2.ProtocolError,
)
NOTHING_WAS_SENT = (
    EgressDenied,
    httpx2.ConnectError,
    httpcore2.ConnectError,
    httpcore2.ConnectTimeout,
    httpcore2.PoolTimeout,
)

ends_at: ContextVar[float] = ContextVar("flask_mcp.fetch_ends_at")
"""The deadline of the whole fetch. httpx2's own timeouts start again with every read."""


def _time_left(error: type[Exception]) -> float:
    left = ends_at.get() - monotonic()
    if left <= 0:
        raise error("The deadline has passed.")
    return left


def with_body(response: httpx2.Response, body: bytes, request: httpx2.Request) -> httpx2.Response:
    """The response as `read()` would leave it, for a `body` that is already decompressed."""
    whole = httpx2.Response(
        response.status_code, content=body, request=request, extensions=response.extensions
    )
    whole.headers = response.headers  # Only now, or their Content-Encoding would be applied again.
    return whole


class CheckedTransport(httpx2.BaseTransport):
    """Keeps connections to public addresses only, or, if `internal`, to private ones too."""

    def __init__(self, *, internal: bool) -> None:
        self._pool = httpcore2.ConnectionPool(
            ssl_context=ssl.create_default_context(),
            max_connections=None,  # as many as there are calls in flight
            max_keepalive_connections=50,
            keepalive_expiry=15,
            network_backend=_CheckedBackend(internal),
        )
        weakref.finalize(self, self._pool.close)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        target = httpcore2.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )
        answer = self._pool.handle_request(
            httpcore2.Request(
                request.method, target, headers=request.headers.raw, content=request.content
            )
        )
        return httpx2.Response(
            answer.status,
            headers=answer.headers,
            stream=_Body(answer),
            extensions=answer.extensions,
        )


class _Body(httpx2.SyncByteStream):
    def __init__(self, answer: httpcore2.Response) -> None:
        self._answer = answer

    def __iter__(self) -> Iterator[bytes]:
        return self._answer.iter_stream()

    def close(self) -> None:
        self._answer.close()


class _CheckedBackend(httpcore2.NetworkBackend):
    """Resolves a name once and connects to that very address, so DNS cannot change its mind."""

    def __init__(self, internal: bool) -> None:
        self._internal = internal

    def connect_tcp(self, host: str, port: int, *args: Any, **kwargs: Any) -> "_TimedStream":
        addresses = resolve(host, port)
        if not all(is_allowed(address, internal=self._internal) for address in addresses):
            raise EgressDenied(
                f"{host} is at an address that this tool may not reach.",
                "A private address needs internal_egress. A link-local one is never reached.",
            )
        while True:
            # A dead first address, often IPv6, must leave time for the others.
            seconds = _time_left(httpcore2.ConnectTimeout) / min(len(addresses), 4)
            try:
                return _TimedStream(
                    httpcore2.SyncBackend().connect_tcp(addresses.pop(0), port, seconds)
                )
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout):
                if not addresses:
                    raise


def resolve(host: str, port: int) -> list[str]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise httpcore2.ConnectError(f"{host} has no address: {error}") from None
    return list(dict.fromkeys(str(each[4][0]) for each in found))


class _TimedStream(httpcore2.NetworkStream):
    """Gives each read and write only the time that the whole fetch has left."""

    def __init__(self, stream: httpcore2.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _time_left(httpcore2.ReadTimeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, _time_left(httpcore2.WriteTimeout))

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: Any = None
    ) -> "_TimedStream":
        seconds = max(ends_at.get() - monotonic(), 0.001)
        return _TimedStream(self._stream.start_tls(ssl_context, server_hostname, seconds))

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
