"""Being an OAuth resource server."""

import asyncio
import base64
import hashlib
import hmac
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flask import Flask, redirect, request
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from werkzeug.middleware.proxy_fix import ProxyFix

from flask_mcp import MCP, JWTVerifier, OAuth2ClientCredentials, Toolkit, User, current_context
from flask_mcp.transport.auth import signing_keys
from tests.support.oauth import Storage
from tests.support.processes import serving
from tests.support.wire import MODERN, Wire, official_client

AUDIENCE = "http://localhost/mcp"


def bound(key, algorithm):
    """A key that every version of PyJWT signs with, without a warning."""
    if isinstance(key, str):
        return jwt.PyJWK(
            {"kty": "oct", "k": base64.urlsafe_b64encode(key.encode()).decode()}, algorithm
        )
    return jwt.PyJWK(jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True), algorithm)


def signed_with(key, headers=None, **changes):
    claims = {"iss": "issuer", "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 60} | changes
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, key, key.algorithm_name, headers)


class Provider(Flask):
    """An authorization server that approves every request."""

    def __init__(self):
        super().__init__("provider")
        self.keys, self.fetches, self.grants, self.is_down = {}, 0, [], False
        self.add_key()
        self.get("/jwks", endpoint="moved")(lambda: redirect("/keys"))
        self.get("/keys")(self.jwks)
        self.get("/.well-known/oauth-authorization-server")(self.metadata)
        self.post("/register", endpoint="register")(
            lambda: ({**request.json, "client_id": "agent"}, 201)
        )
        self.get("/authorize")(self.authorize)
        self.post("/token")(self.token)

    def add_key(self):
        self.keys[str(len(self.keys))] = ec.generate_private_key(ec.SECP256R1())

    def sign(self, kid=None, **changes):
        newest, key = list(self.keys.items())[-1]
        claims = {"iss": self.url} | changes
        return signed_with(bound(key, "ES256"), {"kid": kid or newest}, **claims)

    def jwks(self):
        assert "python" not in request.user_agent.string.lower()
        self.fetches += 1
        as_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        keys = [
            {**as_jwk(key.public_key(), as_dict=True), "kid": kid} for kid, key in self.keys.items()
        ]
        return ("<html>", 200) if self.is_down else {"keys": keys}

    def metadata(self):
        paths = {"authorization": "authorize", "token": "token", "registration": "register"}
        endpoints = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in paths.items()}
        return {"issuer": self.url, "code_challenge_methods_supported": ["S256"], **endpoints}

    def authorize(self):
        self.grants.append(request.args)
        answer = {"code": len(self.grants) - 1, "state": request.args["state"]}
        return redirect(f"{request.args['redirect_uri']}?{urlencode(answer)}")

    def token(self):
        grant = self.grants[int(request.form["code"])]
        proof = hashlib.sha256(request.form["code_verifier"].encode()).digest()
        assert base64.urlsafe_b64encode(proof).decode().rstrip("=") == grant["code_challenge"]
        token = self.sign(aud=grant["resource"], scope=grant.get("scope"))
        return {"access_token": token, "token_type": "Bearer", "scope": grant.get("scope")}


@pytest.fixture
def provider():
    provider = Provider()
    with serving(provider) as provider.url:
        yield provider


@pytest.fixture
def verifier(provider):
    return JWTVerifier(provider.url, lambda: f"{request.url_root}mcp", f"{provider.url}/jwks")


@pytest.fixture
def wire(serve, provider, verifier):
    mcp = MCP()
    mcp.token_loader(verifier)
    mcp.tool(
        lambda: f"{current_context.user_id} {current_context.tenant}",
        name="who",
        description="T.",
        scopes=["read"],
    )
    mcp.tool(lambda: "paid", name="pay", description="T.", scopes=["pay"], visible=bool)
    wire = serve(mcp, authorization_servers=[provider.url])
    wire.app.config["TRUSTED_HOSTS"] = ["localhost", "127.0.0.1"]
    wire.using = lambda token: Wire(wire.target, token=token)
    return wire


def test_the_official_client_discovers_authorizes_and_steps_up(wire, provider, era):
    async def open_browser(url):
        location = httpx2.get(url, trust_env=False).headers["location"]
        results.append(AuthorizationCodeResult(**dict(parse_qsl(urlsplit(location).query))))

    async def come_back():
        return results[-1]

    async def drive(url):
        about = OAuthClientMetadata(
            redirect_uris=["http://localhost/done"], token_endpoint_auth_method="none"
        )
        auth = OAuthClientProvider(url, about, Storage(), open_browser, come_back)
        async with official_client(url, era, None, auth) as client:
            return [(await client.call_tool(name)).content[0].text for name in ("who", "pay")]

    results = []
    with serving(wire.target) as origin:
        assert asyncio.run(drive(f"{origin}/mcp")) == ["ann None", "paid"]
    assert provider.grants[0]["scope"] == "read" and "pay" in provider.grants[1]["scope"]


def test_metadata_names_the_outside_url_past_catch_alls_and_login_hooks(mcp):
    app = Flask("x")
    app.config["MCP_AUTHORIZATION_SERVERS"] = "https://login.example"
    app.add_url_rule("/<path:anything>", "page", lambda anything: "<html>")
    app.before_request(lambda: redirect("/login"))
    app.wsgi_app = ProxyFix(app.wsgi_app, x_proto=1, x_host=1, x_prefix=1)
    app.register_blueprint(mcp.blueprint, url_prefix="/api/mcp")
    wire = Wire(app, token=None, path="/api/mcp/")
    wire.headers |= {
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "shop.example",
        "X-Forwarded-Prefix": "/v1",
    }
    path = "/.well-known/oauth-protected-resource/api/mcp"
    assert (
        wire.call("x").headers["WWW-Authenticate"]
        == f'Bearer resource_metadata="https://shop.example/v1{path}"'
    )
    document = wire.send(method="GET", path=path).json
    assert document["resource"] == "https://shop.example/v1/api/mcp"
    assert document["authorization_servers"] == ["https://login.example"]
    assert wire.send(method="OPTIONS", path=path).status == 204


def test_the_middleware_serves_metadata_too(wire, adapter):
    assert (
        wire.send(method="GET", path="/.well-known/oauth-protected-resource/mcp").json["resource"]
        == AUDIENCE
    )


def test_only_a_token_for_this_issuer_audience_and_time_is_taken(wire, provider):
    assert wire.using(provider.sign(scope="read other")).call("who").value == "ann None"
    claims = jwt.decode(provider.sign(), options={"verify_signature": False})
    refused = [
        {"iss": "other"},
        {"aud": "other"},
        {"exp": 1},
        {"iss": None},
        {"aud": None},
        {"exp": None},
        {"sub": None},
    ]
    for token in (
        *(provider.sign(**changes) for changes in refused),
        jwt.encode(claims, None, "none", {"kid": "0"}),
        signed_with(bound("x" * 32, "HS256"), {"kid": "0"}, **claims),
        "not a JWT",
    ):
        assert wire.using(token).request("tools/list").status == 401


@pytest.mark.parametrize(
    ("config", "taken"),
    [
        ({}, []),
        ({"TRUSTED_HOSTS": ["ours.example"]}, ["ours.example"]),
        ({"SERVER_NAME": "ours.example"}, ["ours.example"]),
        ({"TESTING": True}, ["localhost"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Current server name")  # Flask before 3.1
def test_a_client_cannot_choose_the_audience_by_its_host(wire, provider, config, taken, log):
    def is_taken(host):
        client = wire.using(provider.sign(aud=f"http://{host}/mcp"))
        return client.request("tools/list", headers={"Host": host}).status == 200

    wire.app.config.update({"TRUSTED_HOSTS": None} | config)
    assert list(filter(is_taken, ["ours.example", "theirs.example", "localhost"])) == taken
    assert taken or "TRUSTED_HOSTS" in log.text
    assert wire.using(provider.sign(aud="http://theirs.example/mcp")).call("who").status != 200


ENTRA = {"tid": "t", "ver": "2.0"}
# The options, an access token that grants `read` and `pay`, and what ID tokens have instead.
PROVIDERS = {
    "Entra": (
        {"scope_prefix": "api://app/", "scope_claims": ["scp", "roles"]},
        {**ENTRA, "azp": "client", "scp": "read", "roles": ["pay"]},
        [{**ENTRA, "roles": ["pay"]}, {**ENTRA, "nonce": "n"}],
    ),
    "Auth0": (
        {"scope_claims": ["permissions"]},
        {"aud": [AUDIENCE, "userinfo"], "scope": "openid", "permissions": ["read", "pay"]},
        [{"aud": "client"}, {"nonce": "n"}],
    ),
    "Okta": ({}, {"ver": 1, "cid": "client", "scp": ["read", "pay"]}, [{"ver": 1, "at_hash": "h"}]),
    "Keycloak": (
        {"scope_claims": ["scope", "realm_access.roles"]},
        {"typ": "Bearer", "nonce": "n", "scope": "read", "realm_access": {"roles": ["pay"]}},
        [{"typ": "ID"}, {"typ": "Refresh"}],
    ),
    "Cognito": (
        {"audience_claim": "client_id", "scope_prefix": "shop/"},
        {"aud": None, "client_id": AUDIENCE, "token_use": "access", "scope": "shop/read shop/pay"},
        [{"token_use": "id", "client_id": AUDIENCE}, {"token_use": "access", "client_id": "other"}],
    ),
}


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_providers_access_tokens_are_taken_and_its_id_tokens_are_not(provider, name):
    options, access, others = PROVIDERS[name]
    verifier = JWTVerifier(provider.url, AUDIENCE, f"{provider.url}/jwks", **options)
    assert verifier(provider.sign(**access)).scopes == {"read", "pay"}
    assert [verifier(provider.sign(**claims)) for claims in others] == [None] * len(others)


@pytest.mark.parametrize(
    ("options", "at_first"),
    [({}, "api://app/pay api://app/read"), ({"advertised_scopes": ["a/.default"]}, "a/.default")],
)
def test_challenges_name_scopes_as_the_provider_does(serve, provider, era, options, at_first):
    mcp, keys = MCP(), f"{provider.url}/jwks"
    mcp.token_loader(
        JWTVerifier(provider.url, AUDIENCE, keys, scope_prefix="api://app/", **options)
    )
    for name in ("read", "pay"):
        mcp.tool(lambda: "done", name=name, description="T.", scopes=[name])
    wire = serve(mcp, authorization_servers=[provider.url])
    assert f'scope="{at_first}"' in wire.call("pay").headers["WWW-Authenticate"]
    document = wire.send(method="GET", path="/.well-known/oauth-protected-resource/mcp").json
    assert document["scopes_supported"] == at_first.split()
    refusal = Wire(wire.target, era, provider.sign(scp="read profile")).call("pay")
    # A 2025 client asks for just what is named, and would lose what it has.
    needed = "api://app/pay" if era == MODERN else "api://app/pay api://app/read"
    assert f'scope="{needed}"' in refusal.headers["WWW-Authenticate"]


def test_client_credentials_name_their_api(serve, mcp):
    forms = []

    def upstream(request):
        forms.extend([dict(parse_qsl(request.content.decode()))] * (request.method == "POST"))
        return httpx2.Response(200, json={"access_token": "a token"})

    for name, api in {"a": {"audience": "A"}, "b": {"audience": "B", "resource": "R"}}.items():
        auth = OAuth2ClientCredentials("https://x.example/t", "ID", "KEY", "x.example", **api)
        kit = Toolkit(name, secrets=["ID", "KEY"], egress=["x.example"], auth=auth)
        kit.tool(
            lambda: current_context.fetch("https://x.example/").status_code,
            name="get",
            description="T.",
        )
        mcp.register_toolkit(kit)
    stand_ins = {
        "secrets": {"ID": "the id", "KEY": "the key"},
        "transport": httpx2.MockTransport(upstream),
    }
    client = mcp.test_client(serve(mcp).app, User("ann"), **stand_ins)
    client.call("a__get"), client.call("b__get")
    grant = {"grant_type": "client_credentials"}
    assert forms == [grant | {"audience": "A"}, grant | {"audience": "B", "resource": "R"}]


def test_a_hook_gives_the_apps_own_user_who_has_only_the_tokens_scopes(wire, provider, verifier):
    verifier.user_loader(lambda claims: SimpleNamespace(id=7, tenant=claims["org"], scopes=["pay"]))
    client = wire.using(provider.sign(org="acme", scope="read"))
    assert (client.call("who").value, client.call("pay").status) == ("7 acme", 403)


def test_keys_are_cached_and_rotate_but_cannot_be_fetched_at_will(wire, provider, monkeypatch):
    def status(token):
        return wire.using(token).request("tools/list").status

    assert [status(provider.sign()) for _ in range(3)] == [200] * 3 and provider.fetches == 1
    provider.add_key()
    assert (status(provider.sign()), provider.fetches) == (200, 2)
    assert {status(provider.sign(f"made up {n}")) for n in range(20)} == {
        401
    } and provider.fetches == 2
    provider.is_down = True
    monkeypatch.setattr(signing_keys, "monotonic", lambda: time.monotonic() + 1000)
    assert (status(provider.sign()), status(provider.sign("new")), provider.fetches) == (
        200,
        503,
        3,
    )


@pytest.mark.parametrize(
    ("algorithm", "make_key"),
    [
        ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
        ("PS384", lambda: rsa.generate_private_key(65537, 2048)),
        ("ES384", lambda: ec.generate_private_key(ec.SECP384R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate),
    ],
)
def test_a_fixed_public_key_takes_only_its_own_tokens(algorithm, make_key):
    key = make_key()
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    verifier = JWTVerifier("issuer", AUDIENCE, key=pem)
    assert verifier(signed_with(bound(key, algorithm))).id == "ann"
    assert verifier(signed_with(bound(make_key(), algorithm))) is None
    signed = signed_with(bound("s" * 32, "HS256")).rpartition(".")[0]
    forged = base64.urlsafe_b64encode(hmac.digest(pem.encode(), signed.encode(), "sha256"))
    assert verifier(f"{signed}.{forged.decode().rstrip('=')}") is None


def test_a_shared_secret_takes_only_its_own_tokens():
    verifier = JWTVerifier("issuer", AUDIENCE, key="s" * 64, algorithms=["HS256"])
    assert verifier(signed_with(bound("s" * 64, "HS256"))).id == "ann"
    assert verifier(signed_with(bound("s" * 64, "HS512"))) is None
    assert verifier(signed_with(bound("t" * 64, "HS256"))) is None


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"key": "a secret"},
        {"key": "-----BEGIN PUBLIC KEY-----\ncut short"},
        {"key": "", "algorithms": ["HS256"]},
        {"key": "k", "algorithms": ["none"]},
        {"key": "k", "algorithms": ["HS256", "RS256"]},
    ],
)
def test_unsafe_verifiers_are_refused(options):
    with pytest.raises(ValueError, match="key="):
        JWTVerifier("issuer", "audience", **options)
