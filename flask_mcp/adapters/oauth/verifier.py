"""`JWTVerifier`, which never lets a client choose the audience by its `Host` header."""

from flask import current_app, has_request_context, request
from werkzeug.sansio.utils import host_is_trusted

from flask_mcp.transport.auth.jwt import Verifier


class JWTVerifier(Verifier):
    """A token loader for the access tokens of an identity provider, such as Auth0.

    It accepts those that `issuer` signed for `audience` and that have not expired.

    Args:
        issuer: The `iss` that a token must have.
        audience: The audience that it must have. It may be a function, for one that differs by
            host. The app then needs `TRUSTED_HOSTS`.
        jwks_url: Where the provider publishes its keys.
        key: In place of `jwks_url`, one PEM public key, or a shared secret.
        algorithms: The signatures to accept. A shared secret needs `["HS256"]` or the like.
        audience_claim: The claim that holds the audience.
        scope_claims: The claims that hold scopes. A dot leads into a nested object.
        scope_prefix: What the provider puts in front of each scope's name.
        advertised_scopes: The scopes that clients are told to ask for, in place of the tools'.
    """

    def _expected_audience(self) -> str:
        if callable(self._audience) and has_request_context():
            _check_host()
        return super()._expected_audience()


def _check_host() -> None:
    """Flask itself does this only from 3.1 on, and only if the setting is there."""
    config = current_app.config
    trusted = config.get("TRUSTED_HOSTS") or config.get("SERVER_NAME")
    if not trusted and (current_app.debug or current_app.testing):
        trusted = ["localhost", "127.0.0.1"]
    if not trusted or not host_is_trusted(request.host, trusted):
        raise ValueError(
            f"JWTVerifier's audience is a function, and the host {request.host[:200]!r} is not in "
            "TRUSTED_HOSTS. List the app's hosts there, or pass the audience as a string."
        )
