"""Tokens of the OAuth2 client credentials grant, shared by the calls of one worker."""

import base64
import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl, quote

import httpx2

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.powers import OAuth2ClientCredentials
from flask_mcp.definitions.values.encoding import digest

RENEW_EARLY = 60
_USUAL_LIFETIME = 3600  # for an endpoint that does not say; a 401 renews the token anyway
_MAX_CLIENTS = 10_000

Send = Callable[[httpx2.Request], httpx2.Response]


class Token:
    """The current token of one client."""

    def __init__(self) -> None:
        self._minting = threading.Lock()
        self._value: str | None = None
        self._renew_at = 0.0

    def get(
        self, mint: Callable[[], tuple[str, float]], ends_at: float, refused: str | None = None
    ) -> str:
        """The token, minted anew if it is near its end or is the one that was `refused`."""
        if not self._minting.acquire(timeout=max(0, ends_at - monotonic())):
            raise _failure("did not answer in time", retryable=True)
        try:
            if self._value in (None, refused) or monotonic() >= self._renew_at:
                started = monotonic()
                self._value, lifetime = mint()
                self._renew_at = started + lifetime - min(RENEW_EARLY, lifetime / 2)
            return str(self._value)
        finally:
            self._minting.release()


class Tokens:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_client: OrderedDict[str, Token] = OrderedDict()

    def of(self, auth: OAuth2ClientCredentials, client_id: str, secret: str) -> Token:
        key = digest(auth.token_url, auth.api_host, _wishes(auth), client_id, secret)
        with self._lock:
            token = self._by_client[key] = self._by_client.pop(key, Token())
            if len(self._by_client) > _MAX_CLIENTS:
                self._by_client.popitem(last=False)
            return token


def basic_credentials(client_id: str, secret: str) -> str:
    """RFC 6749 has each part URL-encoded first."""
    return base64.b64encode(f"{quote(client_id, '')}:{quote(secret, '')}".encode()).decode()


def mint(
    auth: OAuth2ClientCredentials, client_id: str, secret: str, send: Send
) -> tuple[str, float]:
    """A new token and its lifetime in seconds."""
    form = {"grant_type": "client_credentials", **_wishes(auth)}
    accept = {"accept": "application/json"}
    basic = {"authorization": f"Basic {basic_credentials(client_id, secret)}"}
    response = send(httpx2.Request("POST", auth.token_url, data=form, headers=accept | basic))
    fields = _fields(response)
    if response.status_code in (200, 400, 401, 403) and not fields.get("access_token"):
        # Some endpoints take the credentials only in the body.
        form |= {"client_id": client_id, "client_secret": secret}
        response = send(httpx2.Request("POST", auth.token_url, data=form, headers=accept))
        fields = _fields(response)
    token = str(fields.get("access_token") or "").strip()
    if not (response.is_success and token and token.isascii() and token.isprintable()):
        passing = response.status_code == 429 or response.is_server_error
        raise _failure(f"gave no token (HTTP {response.status_code})", retryable=passing)
    return token, _lifetime(fields.get("expires_in"))


def _wishes(auth: OAuth2ClientCredentials) -> dict[str, str]:
    wishes = {"scope": auth.scope, "audience": auth.audience, "resource": auth.resource}
    return {name: value for name, value in wishes.items() if value}


def _fields(response: httpx2.Response) -> dict[str, Any]:
    try:
        fields = response.json()
    except (ValueError, RecursionError):
        return dict(parse_qsl(response.text))
    return fields if isinstance(fields, dict) else {}


def _lifetime(expires_in: Any) -> float:
    try:
        seconds = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        return _USUAL_LIFETIME
    return seconds if math.isfinite(seconds) and seconds > 0 else _USUAL_LIFETIME


def _failure(what: str, *, retryable: bool) -> LibraryError:
    return LibraryError(f"The token endpoint {what}.", code="UPSTREAM_AUTH", retryable=retryable)
