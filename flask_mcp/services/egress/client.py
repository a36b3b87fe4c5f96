"""One fetch: every hop checked, within one deadline and one cap on size.

It talks to the transport directly. httpx2's client would keep cookies between users, and log each
URL with whatever key is in it.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

import httpx2

from flask_mcp.concurrency import PerProcess
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.powers import origin_of
from flask_mcp.services.egress import network
from flask_mcp.services.egress.replies import upstream_error
from flask_mcp.services.egress.sockets import EgressDenied, sockets_allowed

USER_AGENT = "Mozilla/5.0 (compatible; Flask-MCP)"  # Many APIs refuse a library's own.
MAX_REDIRECTS = 10

_DEFAULT_HEADERS = {"user-agent": USER_AGENT, "accept": "*/*", "accept-encoding": "gzip"}
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
# Any other header may be a credential, whatever its name.
_MAY_CROSS_ORIGINS = frozenset({*_DEFAULT_HEADERS, "accept-language", "range"})


class Rules(Protocol):
    """Where a toolkit may send requests."""

    def may_reach(self, url: httpx2.URL) -> bool: ...
    def is_internal(self, url: httpx2.URL) -> bool: ...


@dataclass(frozen=True)
class AnyPublicHost:
    """The rules for a URL that no toolkit declared. The transport checks the address."""

    schemes: tuple[str, ...] = ("https",)

    def may_reach(self, url: httpx2.URL) -> bool:
        return url.scheme in self.schemes

    def is_internal(self, url: httpx2.URL) -> bool:
        return False


class Pools:
    """Two pools, so that a connection to a private address never serves a public request."""

    def __init__(self) -> None:
        self.public = PerProcess(lambda: network.CheckedTransport(internal=False))
        self.internal = PerProcess(lambda: network.CheckedTransport(internal=True))


@dataclass(slots=True)
class Client:
    """Sends one call's requests, and follows their redirects as far as its rules allow."""

    pools: Pools
    rules: Rules
    max_size: int
    transport: httpx2.BaseTransport | None = None
    """Stands in for the network in tests."""
    on_unsafe_request: Callable[[], object] | None = None

    def send(
        self, request: httpx2.Request, ends_at: float, *, follow_redirects: bool = True
    ) -> httpx2.Response:
        request.read()
        for name, value in _DEFAULT_HEADERS.items():
            request.headers.setdefault(name, value)
        history: list[httpx2.Response] = []
        while len(history) <= MAX_REDIRECTS:
            response = self._hop(request, ends_at)
            if not (follow_redirects and response.has_redirect_location):
                response.history = history
                return response
            history.append(response)
            request = _redirected(request, response)
        raise upstream_error(f"{request.url.host} redirects too many times.", retryable=False)

    def _hop(self, request: httpx2.Request, ends_at: float) -> httpx2.Response:
        url = request.url
        if not self.rules.may_reach(url):
            raise EgressDenied(
                f"This tool may not reach {url.scheme}://{url.netloc.decode()}.",
                "Add the host to the toolkit's egress (HTTPS), or the origin to internal_egress.",
            )
        pool = self.pools.internal if self.rules.is_internal(url) else self.pools.public
        token, may_have_arrived = network.ends_at.set(ends_at), True
        try:
            with (
                sockets_allowed(),
                closing((self.transport or pool()).handle_request(request)) as got,
            ):
                return self._read(request, got, ends_at)
        except (EgressDenied, *network.NETWORK_ERRORS) as error:
            may_have_arrived = not isinstance(error, network.NOTHING_WAS_SENT)
            if isinstance(error, EgressDenied):
                raise
            raise _network_failure(url.host, error) from error
        finally:
            network.ends_at.reset(token)
            if may_have_arrived and self.on_unsafe_request and request.method not in _SAFE_METHODS:
                self.on_unsafe_request()

    def _read(
        self, request: httpx2.Request, response: httpx2.Response, ends_at: float
    ) -> httpx2.Response:
        chunks, size = [], 0
        for chunk in response.iter_bytes():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self.max_size:
                message = f"The answer of {request.url.host} is larger than {self.max_size} bytes."
                raise LibraryError(message, code="UPSTREAM_TOO_LARGE")
            if monotonic() > ends_at:
                raise httpx2.ReadTimeout("The deadline has passed.")
        return network.with_body(response, b"".join(chunks), request)


def _network_failure(host: str, error: BaseException) -> LibraryError:
    if "Timeout" in type(error).__name__:
        message = f"{host} did not answer in time."
        return LibraryError(message, code="UPSTREAM_TIMEOUT", retryable=True)
    return upstream_error(f"The request to {host} failed ({type(error).__name__}).", retryable=True)


def _redirected(request: httpx2.Request, response: httpx2.Response) -> httpx2.Request:
    try:
        url = request.url.join(response.headers["location"])
    except (httpx2.InvalidURL, ValueError):
        raise upstream_error(f"{request.url.host} sent a bad redirect.", retryable=False) from None
    status, method, content = response.status_code, request.method, request.content
    if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
        method, content = "GET", b""
    if origin_of(url) == origin_of(request.url):
        dropped = (
            "host",
            "content-length",
            "transfer-encoding",
            *(() if content else ["content-type"]),
        )
        headers = [(k, v) for k, v in request.headers.multi_items() if k not in dropped]
    elif content:
        raise EgressDenied(f"{request.url.host} redirected a request's body to another origin.")
    else:
        headers = [(k, v) for k, v in request.headers.multi_items() if k in _MAY_CROSS_ORIGINS]
    redirected = httpx2.Request(method, url, headers=headers, content=content or None)
    redirected.read()
    return redirected
