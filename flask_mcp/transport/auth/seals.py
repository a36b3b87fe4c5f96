"""State that a client carries for us, so that any worker can go on with it."""

import hashlib
import hmac
import json
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from flask_mcp import sdk
from flask_mcp.definitions.values.encoding import digest

Keys = Callable[[], Sequence[str | bytes]]
"""Gives the app's `SECRET_KEY`, then its fallbacks. An app may set them after the extension."""


class Seals:
    """Encrypts a value so that it opens only for the same user and purpose, and only in time."""

    def __init__(self, keys: Keys, server_name: str) -> None:
        self._keys = keys
        self._server_name = server_name

    @property
    def has_key(self) -> bool:
        return bool(self._keys())

    def seal(self, value: Any, bound_to: Sequence[Any], seconds: float) -> str:
        claims = [self._binding(bound_to), time.time() + seconds, value]
        return _codec(*self._keys()).seal(json.dumps(claims, separators=(",", ":")).encode())

    def open(self, sealed: str, bound_to: Sequence[Any]) -> Any:
        """The value, or `None` if it is forged, has expired, or was sealed for something else."""
        try:
            binding, expiry, value = json.loads(_codec(*self._keys()).unseal(sealed))
        except (sdk.InvalidRequestState, ValueError):
            return None
        return value if binding == self._binding(bound_to) and time.time() < expiry else None

    def _binding(self, parts: Sequence[Any]) -> str:
        return digest(self._server_name, *parts)[:32]


@lru_cache(maxsize=8)
def _codec(*keys: str | bytes) -> sdk.AESGCMRequestStateCodec:
    raw = (key.encode() if isinstance(key, str) else key for key in keys)
    derived = (hmac.digest(key, b"flask-mcp seals", hashlib.sha256) for key in raw)
    return sdk.AESGCMRequestStateCodec(list(dict.fromkeys(derived)))
