"""What a token looks like. Its prefix says its kind, and lets secret scanners find it."""

import base64
import hashlib
import hmac
import re
import secrets
from typing import Literal

Kind = Literal["access", "refresh", "personal", "code", "secret"]

_SHAPE = re.compile(r"fmcp_(access|refresh|personal|code|secret)_[\w-]{43}", re.ASCII)


def new(kind: Kind) -> str:
    return f"fmcp_{kind}_{secrets.token_urlsafe(32)}"


def successor(refresh_token: str, key: str | bytes) -> str:
    """Parallel refreshes all get this one token, so that no thief can start a second chain."""
    raw_key = key.encode() if isinstance(key, str) else key
    mac = hmac.digest(raw_key, b"flask-mcp refresh " + refresh_token.encode(), "sha256")
    return f"fmcp_refresh_{base64.urlsafe_b64encode(mac).decode().rstrip('=')}"


def kind_of(token: str) -> str | None:
    """`None` for a token that is not of our making."""
    found = _SHAPE.fullmatch(token)
    return found[1] if found else None


def hashed(token: str) -> str:
    """256 random bits need no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()
