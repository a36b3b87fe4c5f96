"""Being an OAuth resource server."""

import asyncio
import base64
import hashlib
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

from flask_mcp import MCP, JWTVerifier, current_context
from flask_mcp.transport.auth import jwt as verifiers
from tests.support.processes import serving
from tests.support.wire import Wire, official_client

AUDIENCE = "http://localhost/mcp"


def signed_with(key, headers=None, **changes):
    claims = {"iss": "issuer", "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 60} | changes
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, key, headers=headers)


class Provider(Flask):
    """An authorization server that approves every request."""

    def __init__(self):
        super().__init__("provider")
        self.keys, self.fetches, self.grants, self.is_down = {}, 0, [], False
        self.add_key()
        self.get("/jwks")(self.jwks)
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
        return signed_with(jwt.Key.load(key, "ES256"), {"kid": kid or newest}, **claims)

    def jwks(self):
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
    wire.using = lambda token: Wire(wire.target, token=token)
    return wire


def test_the_official_client_discovers_authorizes_and_steps_up(wire, provider, era):
    class Storage:
        tokens = client = None

        async def get_tokens(self):
            return self.tokens

        async def set_tokens(self, tokens):
            self.tokens = tokens

        async def get_client_info(self):
            return self.client

        async def set_client_info(self, client):
            self.client = client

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
        jwt.encode(claims, jwt.Key.load("x" * 32, "HS256"), headers={"kid": "0"}),
        "not a JWT",
    ):
        assert wire.using(token).request("tools/list").status == 401
    assert (
        wire.using(provider.sign()).request("tools/list", headers={"Host": "other.example"}).status
        == 401
    )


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
    monkeypatch.setattr(verifiers, "monotonic", lambda: time.monotonic() + 1000)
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
    assert verifier(signed_with(jwt.Key.load(key, algorithm))).id == "ann"
    assert verifier(signed_with(jwt.Key.load(make_key(), algorithm))) is None
    assert verifier(signed_with(jwt.Key.from_secret(pem))) is None


def test_a_shared_secret_takes_only_its_own_tokens():
    verifier = JWTVerifier("issuer", AUDIENCE, key="s" * 64, algorithms=["HS256"])
    assert verifier(signed_with(jwt.Key.load("s" * 64, "HS256"))).id == "ann"
    assert verifier(signed_with(jwt.Key.load("s" * 64, "HS512"))) is None
    assert verifier(signed_with(jwt.Key.load("t" * 64, "HS256"))) is None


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
