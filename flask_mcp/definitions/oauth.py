"""`OAuthServer`: the declaration that an app is its own authorization server."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from flask_mcp.definitions.operations import check_scope_names

LOOPBACK = r"http://(localhost|127\.0\.0\.1|\[::1\])(?::\d{1,5})?"

_BASE_URL = re.compile(rf"(https://[a-z0-9.-]+(:\d+)?|{LOOPBACK})(/[\w.~%-]+)*/?", re.ASCII)


@dataclass(frozen=True)
class OAuthServer:
    """Lets people connect a client by logging in to the app. With Flask-Login, pass nothing.

    `current_user` gives the user of the request's cookies, or `None`. `login_url` is where the
    others are sent, with `?next=`. `scopes` says in plain words what each scope allows.
    `base_url` is the app's outside address, for where a request does not show it.
    """

    current_user: Callable[[], Any] | None = None
    login_url: str | Callable[[str], str] | None = None
    scopes: Mapping[str, str] | None = None
    _: KW_ONLY
    base_url: str | None = None
    dynamic_registration: bool = True
    access_token_lifetime: int = 3600
    refresh_token_lifetime: int = 90 * 24 * 3600

    def __post_init__(self) -> None:
        if self.current_user is not None and not callable(self.current_user):
            raise TypeError("current_user= must be a function that gives the user, or None.")
        if not isinstance(self.scopes or {}, Mapping):
            raise TypeError("scopes= gives each scope its words: {'orders:write': 'Place orders'}.")
        check_scope_names(self.scopes or ())
        if self.base_url is not None and not _BASE_URL.fullmatch(self.base_url):
            raise ValueError(
                f"base_url={self.base_url!r} must look like 'https://example.com' or "
                "'https://example.com/prefix'. Plain HTTP is only for localhost."
            )
        if min(self.access_token_lifetime, self.refresh_token_lifetime) < 1:
            raise ValueError("A token's lifetime is a number of seconds, 1 or more.")
