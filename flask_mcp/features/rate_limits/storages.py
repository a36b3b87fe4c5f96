"""Count calls in one of the storages of the `limits` library."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from flask_mcp.definitions.errors import LibraryError

_PATIENCE = 1  # seconds. By themselves, the clients of these servers wait for ever.
_TIMEOUTS = {
    "redis": ("socket_timeout", "socket_connect_timeout"),
    "valkey": ("socket_timeout", "socket_connect_timeout"),
    "memcached": ("timeout", "connect_timeout"),
}


class Refused(NamedTuple):
    limit: Any
    seconds: float
    """Until the next call is allowed."""


class Storage:
    def __init__(self, uri: str) -> None:
        from limits import storage, strategies

        names = next((each for scheme, each in _TIMEOUTS.items() if uri.startswith(scheme)), ())
        store = storage.storage_from_string(uri, **dict.fromkeys(names, _PATIENCE))
        moving = isinstance(store, storage.MovingWindowSupport)
        strategy = (
            strategies.MovingWindowRateLimiter if moving else strategies.FixedWindowRateLimiter
        )
        self._limiter = strategy(store)
        self._outages = store.base_exceptions

    def count(self, limits: Sequence[Any], key: str) -> Refused | None:
        """Count a call against all of the limits, or else against none."""
        try:
            return self._count(sorted(limits, key=lambda each: each.get_expiry()), key)
        except self._outages as error:
            message = "The rate limit could not be checked just now. Try again."
            raise LibraryError(
                message, code="RATE_LIMIT_UNAVAILABLE", retryable=True, severity="error"
            ) from error

    def _count(self, limits: Sequence[Any], key: str) -> Refused | None:
        # The shortest window is hit first, so a longer one never counts what that refuses.
        limiter = self._limiter
        full = [each for each in limits[1:] if not limiter.test(each, "flask-mcp", key)]
        hits = (each for each in limits if not limiter.hit(each, "flask-mcp", key))
        if (limit := full[-1] if full else next(hits, None)) is None:
            return None
        return Refused(limit, limiter.get_window_stats(limit, "flask-mcp", key)[0] - time.time())
