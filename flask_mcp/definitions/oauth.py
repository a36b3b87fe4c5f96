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
    """Lets people connect an agent by logging in to the app. With Flask-Login, pass nothing.

    Args:
        current_user: A function that gives the user of the request's cookies, or `None`.
        login_url: Where someone who is not logged in is sent, with `?next=`. It may be a function,
            which is given the path to come back to.
        scopes: For each scope, what it allows, in the words that the consent page shows.
        base_url: The app's one outside address, with any prefix. The `Host` header is then not
            read at all. By default, the address is the request's.
        dynamic_registration: Whether clients may register themselves.
        access_token_lifetime: In seconds. An hour by default.
        refresh_token_lifetime: In seconds. An agent that is idle for longer has to log in again.
            90 days by default.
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
