"""Rates such as `"30/minute"`, read by the optional `limits` library."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from limits import RateLimitItem


def parse_rate(rate: str) -> "list[RateLimitItem]":
    try:
        from limits import parse_many
    except ImportError:
        raise ImportError("Rate limits need Flask-MCP's `limits` extra. Install it.") from None
    try:
        return parse_many(rate)
    except ValueError:
        raise ValueError(f"{rate!r} is not a rate. Write, say, '30/minute'.") from None
