"""A token loader for the JWTs of an identity provider. PyJWT is imported only if it is used."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from flask_mcp.concurrency import PerProcess
from flask_mcp.definitions.users import User, scope_set

Claims = dict[str, Any]
Hook = TypeVar("Hook", bound=Callable[[Claims], Any])

KEYS_LIFETIME = 300
REFETCH_PAUSE = 10
"""The least time between two fetches that unknown key ids, or a failing provider, can cause."""

_ASYMMETRIC = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA")
_CLOCK_SKEW = 5


class JWTVerifier:
    """Accepts tokens that `issuer` signed for `audience` and that have not expired.

    `audience` may be a function, for one that differs by host. `key` is a public key, or a shared
    secret together with `algorithms=["HS256"]`.
    """

    def __init__(
        self,
        issuer: str,
        audience: str | Callable[[], str],
        jwks_url: str | None = None,
        key: Any = None,
        *,
        algorithms: Sequence[str] = _ASYMMETRIC,
    ) -> None:
        if not issuer or not audience:
            raise ValueError("JWTVerifier needs an issuer and an audience.")
        if (jwks_url is None) == (key is None):
            raise ValueError("JWTVerifier needs either jwks_url= or key=, and not both.")
        shared = {name.startswith("HS") for name in algorithms}
        if (
            "none" in map(str.lower, algorithms)
            or len(shared) != 1
            or (True in shared and jwks_url)
        ):
            raise ValueError("algorithms= must be all asymmetric, or all HS with a shared key=.")
        self._issuer = issuer
        self._audience = audience
        self._keys_by_algorithm = {} if key is None else _bind(key, algorithms)
        self._algorithms = list(algorithms)
        self._key_set = PerProcess(lambda: _KeySet(str(jwks_url)))
        self._load_user: Callable[[Claims], Any] = _user_of

    def user_loader(self, hook: Hook) -> Hook:
        """Turn verified claims into the app's own user, or into `None` to refuse them."""
        self._load_user = hook
        return hook

    def __call__(self, token: str) -> Any:
        return self.verify(token)[0]

    def verify(self, token: str) -> tuple[Any, frozenset[str]]:
        """The token's user, or `None`, and the scopes that the token grants."""
        import jwt

        audience = self._audience() if callable(self._audience) else self._audience
        try:
            key = self._key_for(jwt.get_unverified_header(token))
            if key is None:
                raise jwt.InvalidKeyError("no key for this token")
            claims = jwt.decode(
                token,
                key,
                self._algorithms,
                {"require": ["exp", "iss", "aud", "sub"]},
                audience=audience,
                issuer=self._issuer,
                leeway=_CLOCK_SKEW,
            )
        except jwt.PyJWTError as error:
            logging.getLogger("flask_mcp.jwt").info("Refused a JWT: %s", type(error).__name__)
            return None, frozenset()
        user = self._load_user(claims)
        chosen = isinstance(user, User) and user.scopes
        return user, scope_set(chosen or _granted(claims))

    def _key_for(self, header: dict[str, Any]) -> Any:
        if self._keys_by_algorithm:
            return self._keys_by_algorithm.get(str(header.get("alg")))
        return self._key_set().find(header.get("kid"))


class _KeySet:
    def __init__(self, url: str) -> None:
        import jwt

        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=5)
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
            keys = self._client.get_jwk_set(refresh=True).keys
        except (jwt.PyJWTError, OSError, ValueError) as error:
            self._failure = error  # The keys that we have stay in use.
        else:
            signing = [each for each in keys if each.public_key_use in ("sig", None)]
            only = {None: signing[0]} if len(signing) == 1 else {}
            self._keys = only | {each.key_id: each for each in signing}
            self._failure, self._fresh_until = None, monotonic() + KEYS_LIFETIME
        if is_fresh or self._failure is not None:
            self._paused_until = monotonic() + REFETCH_PAUSE


def _bind(key: Any, algorithms: Sequence[str]) -> dict[str, Any]:
    """`key`, loaded for each of the algorithms that can use it."""
    import jwt

    bound = {}
    for name in algorithms:
        with suppress(jwt.InvalidKeyError):
            bound[name] = jwt.Key.load(key, name)
    if not bound:
        raise ValueError(
            f"key= suits none of {', '.join(algorithms)}. "
            'Pass a PEM public key, or a secret together with algorithms=["HS256"].'
        )
    return bound


def _granted(claims: Claims) -> Any:
    return claims.get("scope") or claims.get("scp")


def _user_of(claims: Claims) -> User:
    return User(claims["sub"], scopes=scope_set(_granted(claims)))
