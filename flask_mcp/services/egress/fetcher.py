"""`ctx.fetch` for one call: builds the request, and signs it with the toolkit's OAuth token."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypedDict

import httpx2

from flask_mcp.definitions.powers import OAuth2ClientCredentials, Powers
from flask_mcp.services.egress import oauth
from flask_mcp.services.egress.sockets import EgressDenied
from flask_mcp.services.redaction import Redactor

if TYPE_CHECKING:
    from flask_mcp.services.egress.client import Client


class FetchOptions(TypedDict, total=False):
    """The options of `ctx.fetch`. They mean what they do in httpx2. `auth` is (user, password)."""

    params: Any
    headers: Mapping[str, str] | None
    json: Any
    data: Mapping[str, Any] | None
    content: str | bytes | None
    files: Any
    auth: tuple[str, str] | None
    timeout: float | None
    follow_redirects: bool


@dataclass(slots=True)
class Fetcher:
    client: "Client"
    powers: Powers
    tokens: oauth.Tokens
    redactor: Redactor
    require_secret: Callable[[str], str]

    def fetch(
        self, method: str, url: str, seconds: float, options: FetchOptions
    ) -> httpx2.Response:
        request = self._request(method, url, options)
        ends_at = monotonic() + seconds
        follow = options.get("follow_redirects", True)
        send = partial(self.client.send, ends_at=ends_at, follow_redirects=follow)
        auth = self.powers.auth
        if (
            auth is None
            or "authorization" in request.headers
            or not self.powers.is_api(request.url)
        ):
            return send(request)
        token = self._sign(request, auth, ends_at, refused=None)
        response = send(request)
        # After a redirect the refusal is another URL's, and the first may have done its work.
        if response.status_code in (401, 403) and not response.history:
            self._sign(request, auth, ends_at, refused=token)
            return send(request)
        return response

    def _request(self, method: str, text: str, options: FetchOptions) -> httpx2.Request:
        parts: dict[str, Any] = {
            k: v
            for k, v in options.items()
            if k not in ("params", "auth", "timeout", "follow_redirects")
        }
        try:
            url = httpx2.URL(text)
        except httpx2.InvalidURL:
            raise EgressDenied("That is not a valid URL.") from None
        if params := options.get("params"):
            url = url.copy_merge_params(params)
        request = httpx2.Request(method, url, **parts)
        login = options.get("auth") or (url.userinfo and (url.username, url.password))
        if login:
            basic = base64.b64encode(":".join(login).encode()).decode()
            self.redactor.add(basic)
            request.headers.setdefault("authorization", f"Basic {basic}")
        return request

    def _sign(
        self,
        request: httpx2.Request,
        auth: OAuth2ClientCredentials,
        ends_at: float,
        refused: str | None,
    ) -> str:
        client = (
            self.require_secret(auth.client_id_secret),
            self.require_secret(auth.client_secret_secret),
        )

        def mint() -> tuple[str, float]:
            self.redactor.add(oauth.basic_credentials(*client))
            harmless = replace(self.client, on_unsafe_request=None)  # A mint changes nothing.
            return oauth.mint(auth, *client, partial(harmless.send, ends_at=ends_at))

        token = self.tokens.of(auth, *client).get(mint, ends_at, refused)
        self.redactor.add(token)
        request.headers["authorization"] = f"Bearer {token}"
        return token
