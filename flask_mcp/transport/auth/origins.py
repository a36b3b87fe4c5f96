"""Which web pages may call the endpoint, and the CORS headers that let them."""

import re
from collections.abc import Collection

from flask_mcp.transport.parsing import Environ
from flask_mcp.transport.replies import Headers, Refusal, Reply

_LOOPBACK = re.compile(r"(https?://)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_HEADER_NAMES = re.compile(r"[\w\-, ]*", re.ASCII)


class Origins:
    def __init__(self, allowed: Collection[str]) -> None:
        self._allowed = {origin.strip().lower().rstrip("/") for origin in allowed}

    def allows(self, environ: Environ) -> bool:
        """An origin equal to the Host is not enough: that is what DNS rebinding looks like."""
        origin = environ["HTTP_ORIGIN"].lower()
        if origin in self._allowed or ("*" in self._allowed and origin.isprintable()):
            return True
        return bool(
            _LOOPBACK.fullmatch(origin) and _LOOPBACK.fullmatch(environ.get("HTTP_HOST", ""))
        )

    def check(self, environ: Environ) -> None:
        if not self.allows(environ):
            fix = f"To allow {environ['HTTP_ORIGIN'][:200]!r}, add it to MCP_ALLOWED_ORIGINS."
            raise Refusal(403, "This origin is not allowed.", for_the_log=fix)

    def headers(self, environ: Environ) -> Headers:
        if "HTTP_ORIGIN" not in environ or not self.allows(environ):
            return ()
        return (
            ("Access-Control-Allow-Origin", environ["HTTP_ORIGIN"]),
            ("Access-Control-Expose-Headers", "WWW-Authenticate, Mcp-Session-Id, Retry-After"),
            ("Vary", "Origin"),
        )


def preflight(environ: Environ, methods: str) -> Reply:
    # Echoed, because each tool may have `Mcp-Param-` headers of its own.
    asked = environ.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS", "Authorization, Content-Type")
    headers = (
        ("Allow", methods),
        ("Access-Control-Allow-Methods", methods),
        ("Access-Control-Allow-Headers", asked if _HEADER_NAMES.fullmatch(asked) else ""),
        ("Access-Control-Max-Age", "3600"),
    )
    return Reply(b"", 204, headers)
