"""A token loader for the JWTs of an identity provider. PyJWT is imported only if it is used."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from flask_mcp.concurrency import PerProcess
from flask_mcp.definitions.operations import check_scope_names
from flask_mcp.definitions.users import User, scope_set
from flask_mcp.transport.auth import signing_keys

Claims = dict[str, Any]
Hook = TypeVar("Hook", bound=Callable[[Claims], Any])

_ASYMMETRIC = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA")
_CLOCK_SKEW = 5


class Verifier:
    """All of `JWTVerifier` that needs no Flask."""

    def __init__(
        self,
        issuer: str,
        audience: str | Callable[[], str],
        jwks_url: str | None = None,
        key: Any = None,
        *,
        algorithms: Sequence[str] = _ASYMMETRIC,
        audience_claim: str = "aud",
        scope_claims: Collection[str] = ("scope", "scp"),
        scope_prefix: str = "",
        advertised_scopes: Collection[str] | None = None,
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
        check_scope_names([*scope_set(advertised_scopes), *filter(None, [scope_prefix])])
        self.scope_prefix = scope_prefix
        self.advertised_scopes = None if advertised_scopes is None else scope_set(advertised_scopes)
        self._issuer = issuer
        self._audience = audience
        self._audience_claim = audience_claim
        self._scope_claims = scope_set(scope_claims)
        self._keys_by_algorithm = {} if key is None else signing_keys.bind(key, algorithms)
        self._algorithms = list(algorithms)
        self._key_set = PerProcess(lambda: signing_keys.KeySet(str(jwks_url)))
        self._load_user: Callable[[Claims], Any] | None = None

    def user_loader(self, hook: Hook) -> Hook:
        """Turn verified claims into the app's own user, or into `None` to refuse them."""
        self._load_user = hook
        return hook

    def __call__(self, token: str) -> Any:
        return self.verify(token)[0]

    def verify(self, token: str) -> tuple[Any, frozenset[str]]:
        """The token's user, or `None`, and the scopes that the token grants."""
        import jwt

        try:
            claims = self._claims(token)
        except jwt.PyJWTError as error:
            logging.getLogger("flask_mcp.jwt").info("Refused a JWT: %s", type(error).__name__)
            return None, frozenset()
        granted = self._granted(claims)
        user = self._load_user(claims) if self._load_user else User(claims["sub"], scopes=granted)
        return user, scope_set(user.scopes) if isinstance(user, User) and user.scopes else granted

    def _expected_audience(self) -> str:
        return self._audience() if callable(self._audience) else self._audience

    def _claims(self, token: str) -> Claims:
        import jwt

        header = jwt.get_unverified_header(token)
        if (key := self._key_for(header)) is None:
            raise jwt.InvalidKeyError("no key for this token")
        claims: Claims = jwt.decode(
            token,
            key,
            self._algorithms,
            {"require": ["exp", "iss", "sub", self._audience_claim], "verify_aud": False},
            issuer=self._issuer,
            leeway=_CLOCK_SKEW,
        )
        named = claims[self._audience_claim]
        if self._expected_audience() not in (named if isinstance(named, list) else [named]):
            raise jwt.InvalidAudienceError("for another audience")
        if not _is_access_token(header, claims):
            raise jwt.InvalidTokenError("not an access token")
        return claims

    def _key_for(self, header: dict[str, Any]) -> Any:
        if self._keys_by_algorithm:
            return self._keys_by_algorithm.get(str(header.get("alg")))
        return self._key_set().find(header.get("kid"))

    def _granted(self, claims: Claims) -> frozenset[str]:
        found = (scope for name in self._scope_claims for scope in scope_set(_claim(claims, name)))
        return frozenset(scope.removeprefix(self.scope_prefix) for scope in found)


def _claim(claims: Any, name: str) -> Any:
    """A claim by its name, which may be a URL, or by a path such as `realm_access.roles`."""
    if not isinstance(claims, dict):
        return None
    outer, dot, inner = name.partition(".")
    return _claim(claims.get(outer), inner) if dot and name not in claims else claims.get(name)


def _is_access_token(header: dict[str, Any], claims: Claims) -> bool:
    """An ID token has the same issuer and key, and often the same audience."""
    if str(header.get("typ")).lower().endswith("at+jwt"):  # RFC 9068
        return True
    if "token_use" in claims:  # Cognito
        return bool(claims["token_use"] == "access")
    if claims.get("typ") in ("Bearer", "ID", "Refresh", "Offline", "Logout"):  # Keycloak
        return bool(claims["typ"] == "Bearer")
    if {"tid", "ver"} <= claims.keys() and not claims.keys() & {"azp", "appid", "scp"}:  # Entra
        return False
    return not claims.keys() & {"nonce", "at_hash", "c_hash"}
