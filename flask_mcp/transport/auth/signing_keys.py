"""The keys that a JWT may be signed with, each bound to its algorithm."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import httpx2

KEYS_LIFETIME = 300
REFETCH_PAUSE = 10
"""The least time between two fetches that unknown key ids, or a failing provider, can cause."""


class KeySet:
    def __init__(self, url: str) -> None:
        self._url = url
        self._lock = threading.Lock()
        self._keys: dict[str | None, Any] = {}
        self._fresh_until = self._paused_until = 0.0
        self._failure: Exception | None = None

    def find(self, key_id: str | None) -> Any:
        is_unknown = key_id not in self._keys
        # Whoever has a usable key does not wait for another's fetch.
        if (is_unknown or monotonic() > self._fresh_until) and self._lock.acquire(is_unknown):
            try:
                self._refresh(key_id)
            finally:
                self._lock.release()
        if key_id in self._keys:
            return self._keys[key_id]
        if self._failure is not None:
            raise OSError(f"The signing keys could not be fetched: {self._failure}")
        return None

    def _refresh(self, key_id: str | None) -> None:
        import jwt

        is_fresh = monotonic() <= self._fresh_until
        if (is_fresh and key_id in self._keys) or monotonic() < self._paused_until:
            return
        try:
            keys = jwt.PyJWKSet(_fetch(self._url)).keys
        except (jwt.PyJWTError, httpx2.HTTPError, OSError, ValueError, TypeError) as error:
            self._failure = error  # The keys that we have stay in use.
        else:
            signing = [each for each in keys if each.public_key_use in ("sig", None)]
            only = {None: signing[0]} if len(signing) == 1 else {}
            self._keys = only | {each.key_id: each for each in signing}
            self._failure, self._fresh_until = None, monotonic() + KEYS_LIFETIME
        if is_fresh or self._failure is not None:
            self._paused_until = monotonic() + REFETCH_PAUSE


def _fetch(url: str) -> list[Any]:
    """Not with PyJWT's client: some providers refuse its User-Agent, and some redirect."""
    from flask_mcp.services.egress.client import USER_AGENT

    response = httpx2.get(url, headers={"user-agent": USER_AGENT}, timeout=5, follow_redirects=True)
    first, *later = (hop.url.scheme for hop in (*response.history, response))
    if first == "https" and "http" in later:
        raise ValueError("it redirects from HTTPS to HTTP")
    keys = dict(response.raise_for_status().json()).get("keys", ())
    return [each for each in keys if isinstance(each, dict)]


def bind(key: Any, algorithms: Sequence[str]) -> dict[str, Any]:
    """`key`, loaded for each of the algorithms that can use it."""
    import jwt

    bound = {}
    for name in algorithms if key else ():
        # What a key of another kind raises differs between the versions of PyJWT.
        with suppress(jwt.PyJWTError, ValueError, TypeError, AttributeError):
            algorithm = jwt.get_algorithm_by_name(name)
            loaded = algorithm.prepare_key(key)
            public = loaded.public_key() if hasattr(loaded, "public_key") else loaded
            bound[name] = jwt.PyJWK(algorithm.to_jwk(public, as_dict=True), name)
    if not bound:
        raise ValueError(
            f"key= suits none of {', '.join(algorithms)}. "
            'Pass a PEM public key, or a secret together with algorithms=["HS256"].'
        )
    return bound
