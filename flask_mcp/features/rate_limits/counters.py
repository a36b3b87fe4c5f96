"""Counts calls against their limits, in a storage that the workers may share."""

import math
import time
from functools import cache

from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.rates import parse_rate


class RateLimits:
    def __init__(self, storage_uri: str) -> None:
        from limits import storage, strategies

        store = storage.storage_from_string(storage_uri)
        moving = isinstance(store, storage.MovingWindowSupport)
        strategy = (
            strategies.MovingWindowRateLimiter if moving else strategies.FixedWindowRateLimiter
        )
        self._limiter = strategy(store)
        self._parse = cache(parse_rate)

    def count(self, rate: str, key: str) -> None:
        """Count one call, or refuse it with the time until the next is allowed."""
        for limit in self._parse(rate):
            if not self._limiter.hit(limit, "flask-mcp", key):
                reset = self._limiter.get_window_stats(limit, "flask-mcp", key).reset_time
                wait = max(1, math.ceil(reset - time.time()))
                raise LibraryError(
                    f"This tool allows {limit}. Try again in {wait} seconds.",
                    code="RATE_LIMITED",
                    retryable=True,
                    details={"retry_after": wait},
                )
