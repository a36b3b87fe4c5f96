"""What a toolkit may do: its secrets, the hosts it reaches, its scopes and its OAuth client."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, TypedDict

from httpx2 import URL, InvalidURL

APP_TOOLKIT = "app"
"""The id of the toolkit that holds an `MCP`'s own tools."""

SCOPES = ("knowledge:search", "knowledge:ingest")

_ID = re.compile(r"(?!.*__)[A-Za-z0-9]([A-Za-z0-9_-]{0,58}[A-Za-z0-9])?")
_SECRET = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:]+")

Origin = tuple[str, str, int]


@dataclass(frozen=True)
class OAuth2ClientCredentials:
    """Sign a toolkit's requests with a token from OAuth's client credentials grant.

    Args:
        token_url: Where the provider gives out tokens.
        client_id_secret: The name of the declared secret that holds the client's id.
        client_secret_secret: The name of the one that holds the client's secret.
        api_host: The one host that gets the token. For a port other than 443, its whole origin.
        scope: The scope to ask for.
        audience: The API that the token is for, as Auth0 wants it named.
        resource: The same, for a provider that follows RFC 8707.
    """

    token_url: str
    client_id_secret: str
    client_secret_secret: str
    api_host: str
    scope: str | None = None
    audience: str | None = None
    resource: str | None = None


class PowerOptions(TypedDict, total=False):
    """What a toolkit declares that it needs. `MCP` takes the same for the app's own tools.

    Args:
        secrets: The names of the secrets that its tools may read.
        egress: The public hosts that they may reach over HTTPS, such as `"*.example.com"`.
        internal_egress: Origins that may be private, such as `"http://billing.internal:8080"`.
        scopes: Any of `"knowledge:search"` and `"knowledge:ingest"`, for the knowledge base.
        auth: How to get the token that signs its requests.
        strict_egress: Whether its tools are kept from opening sockets of their own. The default is
            true for a toolkit, and false for the app's own tools.
    """

    secrets: Collection[str]
    egress: Collection[str]
    internal_egress: Collection[str]
    scopes: Collection[str]
    auth: OAuth2ClientCredentials | None
    strict_egress: bool


class Powers:
    """A toolkit's declarations, checked."""

    def __init__(self, id: str, options: PowerOptions, *, own: bool = False) -> None:
        if not isinstance(id, str) or not _ID.fullmatch(id) or (id == APP_TOOLKIT and not own):
            raise ValueError(
                f"id: {id!r} is not a toolkit id. Use letters, digits, '-' and single '_', as in "
                f"'acme-orders'. {APP_TOOLKIT!r} is reserved."
            )
        if unknown := options.keys() - PowerOptions.__annotations__.keys():
            known = ", ".join(PowerOptions.__annotations__)
            raise TypeError(f"{min(unknown)}: no such option. A toolkit's are: {known}.")
        self.id = id
        self.prefix = "" if own else f"{id}__"
        self.secrets = tuple(dict.fromkeys(map(_secret, _strings(options, "secrets"))))
        self.permits = frozenset(map(_scope, _strings(options, "scopes")))
        self._hosts = frozenset(_host(each, "egress") for each in _strings(options, "egress"))
        self._origins = frozenset(map(_origin, _strings(options, "internal_egress")))
        self.strict_egress = options.get("strict_egress", not own)
        if not isinstance(self.strict_egress, bool):
            raise TypeError("strict_egress: must be true or false.")
        self.auth = options.get("auth")
        if self.auth is not None:
            self._check_auth(self.auth)

    def is_internal(self, url: URL) -> bool:
        return origin_of(url) in self._origins

    def may_reach(self, url: URL) -> bool:
        return self.is_internal(url) or (url.scheme == "https" and self._lists(origin_of(url)[1]))

    def is_api(self, url: URL) -> bool:
        """Whether the OAuth token is for this URL."""
        return origin_of(url) == self._api

    def _lists(self, host: str) -> bool:
        wildcards = (each[1:] for each in self._hosts if each.startswith("*."))
        return host in self._hosts or host.endswith(tuple(wildcards))

    def _check_auth(self, auth: OAuth2ClientCredentials) -> None:
        if not isinstance(auth, OAuth2ClientCredentials):
            raise TypeError("auth: must be an OAuth2ClientCredentials.")
        for field in ("client_id_secret", "client_secret_secret"):
            if getattr(auth, field) not in self.secrets:
                raise ValueError(f"auth.{field}: add {getattr(auth, field)!r} to `secrets`.")
        api = self._api_url(auth.api_host)
        for field, url in (
            ("token_url", _url(auth.token_url, "auth.token_url")),
            ("api_host", api),
        ):
            if not self.may_reach(url):
                raise ValueError(
                    f"auth.{field}: {getattr(auth, field)!r} is not declared. Add its host to "
                    "`egress` (HTTPS only), or its origin to `internal_egress`."
                )
        self._api = origin_of(api)

    def _api_url(self, api_host: str) -> URL:
        """A bare host means HTTPS, or else the one internal origin that has that host."""
        if "://" in api_host:
            return _url(api_host, "auth.api_host")
        url = _url(f"https://{api_host}", "auth.api_host")
        found = [o for o in self._origins if o[1] == origin_of(url)[1] and url.port in (None, o[2])]
        if self.may_reach(url) or not found:
            return url
        if len(found) > 1:
            raise ValueError(
                f"auth.api_host: {api_host!r} fits several origins. Give the whole one."
            )
        return URL(scheme=found[0][0], host=found[0][1], port=found[0][2])


def origin_of(url: URL) -> Origin:
    host = url.raw_host.decode("ascii").lower().removesuffix(".")
    return url.scheme, host, url.port or (443 if url.scheme == "https" else 80)


def _strings(options: Any, field: str) -> Collection[str]:
    values = options.get(field) or ()
    if isinstance(values, list | tuple | set | frozenset) and all(type(v) is str for v in values):
        return [value.strip() for value in values]
    raise TypeError(f"{field}: must be a list of strings.")


def _secret(name: str) -> str:
    if not _SECRET.fullmatch(name):
        raise ValueError(f"secrets: {name!r} is not a name. Use one like 'API_KEY'.")
    return name


def _scope(scope: str) -> str:
    if scope.lower() not in SCOPES:
        raise ValueError(f"scopes: {scope!r} is unknown. The scopes are: {', '.join(SCOPES)}.")
    return scope.lower()


def _url(text: str, field: str) -> URL:
    try:
        return URL(text)
    except InvalidURL as error:
        raise ValueError(f"{field}: {text!r} is not valid: {error}") from None


def _host(entry: str, field: str) -> str:
    bare = entry.removeprefix("*.")
    host = "" if set(bare) & set("/@?#") else origin_of(_url(f"https://{bare}", field))[1]
    if not _HOST.fullmatch(host) or (":" in bare and ":" not in host):
        raise ValueError(
            f"{field}: {entry!r} is not a host. Write 'api.example.com' or '*.example.com', "
            "with no scheme, port or path."
        )
    return host if bare == entry else f"*.{host}"


def _origin(entry: str) -> Origin:
    url = _url(entry, "internal_egress")
    is_origin = url.scheme in ("http", "https") and url.raw_path == b"/" and not url.userinfo
    if not is_origin or not _HOST.fullmatch(origin_of(url)[1]):
        raise ValueError(
            f"internal_egress: {entry!r} is not an origin. Write 'http://billing.internal:8080'."
        )
    return origin_of(url)
