"""How clients become known: by registration, by a document, or by a command."""

import json
import ssl
from urllib.parse import urlsplit

import pytest
import trustme
from flask import Flask, redirect
from hypothesis import given
from hypothesis import strategies as st

from flask_mcp.features.oauth import clients, documents, redirects
from flask_mcp.services.egress import network
from tests.support.oauth import CALLBACK, ISSUER, Agent, Person, make_site
from tests.support.processes import serving

REGISTER = "/mcp/oauth/register"
CLAUDE = "https://claude.ai/api/mcp/auth_callback"
CHATGPT = "https://chatgpt.com/connector_platform_oauth_redirect"
CURSOR = "cursor://anysphere.cursor-mcp/oauth/callback"
GRANTS = ["authorization_code", "refresh_token"]

# What each client says of itself, and then asks for.
SHAPES = {
    "Claude": (
        {
            "redirect_uris": [CLAUDE],
            "grant_types": [*GRANTS, "urn:ietf:params:oauth:grant-type:jwt-bearer"],
            "scope": "claudeai",
        },
        [{"redirect_uri": CLAUDE, "scope": "claudeai", "resource": f"{ISSUER}/"}],
    ),
    "Claude Code": (
        {"redirect_uris": ["http://localhost/callback", "http://127.0.0.1/callback"]},
        [{"redirect_uri": "http://localhost:53121/callback", "scope": "read offline_access"}],
    ),
    "ChatGPT": (
        {
            "redirect_uris": [CHATGPT],
            "token_endpoint_auth_method": "private_key_jwt",
            "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
            "jwks_uri": "https://chatgpt.com/oauth/jwks.json",
        },
        [{"redirect_uri": CHATGPT, "resource": ISSUER}],
    ),
    "VS Code": (
        {
            "redirect_uris": ["http://127.0.0.1:33418/", "https://vscode.dev/redirect"],
            "grant_types": [*GRANTS, "urn:ietf:params:oauth:grant-type:device_code"],
            "application_type": "native",
        },
        [
            {"redirect_uri": "http://127.0.0.1:40001/"},
            {"redirect_uri": "https://vscode.dev/redirect"},
        ],
    ),
    "Cursor": (
        {
            "redirect_uris": [
                CURSOR,
                "https://www.cursor.com/cb",
                "http://localhost:8787/callback",
            ],
            "grant_types": ["authorization_code"],
        },
        [{"redirect_uri": CURSOR}, {"redirect_uri": "http://localhost:8787/callback"}],
    ),
}


class Publisher(Flask):
    """A client's own site."""

    def __init__(self):
        super().__init__("publisher")
        self.fetches, self.answer, self.fields = 0, None, {}
        self.get("/<name>")(self.serve)

    def serve(self, name):
        self.fetches += 1
        usual = {"client_id": self.url, "client_name": "Helper", "redirect_uris": [CALLBACK]}
        is_odd = self.answer and name == "client.json"
        return self.answer if is_odd else (usual | self.fields, {"Cache-Control": "max-age=600"})


@pytest.fixture
def private_publisher(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("agent.example").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(network, "resolve", lambda host, port: ["127.0.0.1"])
    publisher = Publisher()
    with serving(publisher, tls) as origin:
        publisher.url = f"https://agent.example:{urlsplit(origin).port}/client.json"
        yield publisher


@pytest.fixture
def publisher(private_publisher, monkeypatch):
    """As if its address were a public one."""
    monkeypatch.setattr(network, "is_allowed", lambda address, internal: address == "127.0.0.1")
    return private_publisher


@pytest.mark.parametrize("name", SHAPES)
def test_each_real_clients_shape_logs_in_both_ways(site, ann, publisher, name):
    about, requests = SHAPES[name]
    publisher.fields = about
    for agent in (Agent(site, **about), Agent(site, publisher.url)):
        for asked in requests:
            sent_to = ann.submit(agent.url(**asked), allow="1").location
            assert sent_to.startswith(f"{asked['redirect_uri']}?code=")
            tokens = agent.refresh(agent.log_in(ann, **asked), scope=asked.get("scope")).json
            assert agent.using(tokens).call("look").value == "read"


@pytest.mark.parametrize(
    "uri",
    [
        *("javascript:alert(1)", "JavaScript:alert(1)", "data:text/html,x", "file:///etc/x"),
        *("http://agent.example/", "http://localhost.agent.example/", "http://localhost@x.example"),
        *("https://a.example@b.example/", "https://a.example\\@b.example/", "https:agent.example"),
        *("https://agent.example/#x", "https://agent.example/\n", " https://agent.example/"),
        *("https://ägent.example/", "https://", "/done", "", "http://localhost:99999/", "app://["),
        "https://agent.example/" + "x" * 1000,
    ],
    ids=lambda uri: uri[:40],
)
def test_an_unsafe_redirect_is_not_acceptable(uri):
    assert not redirects.is_acceptable(uri)


@given(st.lists(st.sampled_from([*":/@\\.#?[]8 \n", "localhost", "evil.example", "/cb"])))
def test_only_the_port_of_a_loopback_redirect_may_differ(parts):
    for uri in (f"http://localhost{''.join(parts)}", f"http://localhost{''.join(parts)}/cb"):
        if redirects.is_among(uri, ["http://localhost:1/cb"]):
            url = urlsplit(uri)
            assert (url.hostname, url.username, url.path, url.query) == (
                "localhost",
                None,
                "/cb",
                "",
            )


def test_a_bad_registration_is_refused(agent):
    def error(body):
        response = agent.http.post(REGISTER, data=body if type(body) is bytes else json.dumps(body))
        assert response.status_code in (400, 413)
        return response.json["error"]

    for uris in (None, [], CALLBACK, [1], [CALLBACK, "javascript:1"], [CALLBACK] * 21):
        assert error({"redirect_uris": uris}) == "invalid_redirect_uri"
    for body in (b"", b"\xff", b"[" * 20_000, [], {"redirect_uris": [CALLBACK], "client_name": 1}):
        assert error(body) == "invalid_client_metadata"
    assert error(b" " * 40_000) == "invalid_request"


def test_a_client_cannot_choose_its_id(site, agent):
    fields = {"redirect_uris": ["https://evil.example/"], "client_id": agent.id}
    assert agent.http.post(REGISTER, json=fields).json["client_id"] != agent.id


@pytest.mark.parametrize("driver", ["sqlite", "psycopg"])
def test_registration_is_limited_and_bounded(site, agent, ann, store, wait, monkeypatch):
    def register(address):
        options = {"json": {"redirect_uris": [CALLBACK]}, "environ_base": {"REMOTE_ADDR": address}}
        return agent.http.post(REGISTER, **options).status_code

    tokens = agent.log_in(ann)
    monkeypatch.setattr(clients, "NEWCOMERS_A_MINUTE", 2)
    monkeypatch.setattr(clients, "MAX_NEWCOMERS", 4)
    assert [register(f"2001:db8::{n}") for n in range(3)] == [201, 201, 429]
    wait(61)
    assert {register("2001:db8::1"), *(register(f"192.0.2.{n}") for n in range(6))} == {201}
    assert len(store("SELECT 1 FROM flask_mcp_oauth_clients")) == 5
    assert agent.refresh(tokens).status_code == 200


def test_registration_can_be_turned_off(database_url):
    http = Person(make_site(database_url, dynamic_registration=False), None)
    assert "registration_endpoint" not in http.get("/.well-known/oauth-authorization-server").json
    assert http.post(REGISTER, json={"redirect_uris": [CALLBACK]}).status_code == 404


def test_clients_from_a_shell(site, ann):
    added = site.run_command("client", "add", "Ours", "--redirect-uri", CALLBACK, "--secret")
    printed = dict(line.split(": ") for line in added.stdout.splitlines())
    agent = Agent(site, printed["client_id"])
    agent.secret = printed["client_secret"]
    assert "cannot check" not in ann.get(agent.url()).text
    tokens = agent.log_in(ann)
    assert "Ours" in site.run_command("client", "list").stdout
    assert "HTTPS" in site.run_command("client", "add", "X", "--redirect-uri", "data:x").output
    assert [site.run_command("client", "remove", agent.id).exit_code for _ in "12"] == [0, 1]
    assert (agent.status(tokens), ann.get(agent.url()).status_code) == (401, 400)


def test_a_document_is_fetched_only_after_login_and_is_cached(site, ann, publisher, wait):
    agent = Agent(site, publisher.url)
    assert Person(site, None).get(agent.url()).status_code == 302
    assert agent.redeem("x").json["error"] == "invalid_client" and publisher.fetches == 0
    assert "Published by" in ann.get(agent.url()).text
    assert agent.status(agent.log_in(ann)) == 200 and publisher.fetches == 1
    publisher.fields = {"redirect_uris": ["https://agent.example/new"]}
    wait(601)
    assert (ann.get(agent.url()).status_code, publisher.fetches) == (400, 2)


def test_a_stale_copy_serves_while_the_document_is_out_of_reach(site, ann, publisher, wait):
    agent = Agent(site, publisher.url)
    agent.log_in(ann)
    wait(601)
    publisher.answer = ("Busy", 503)
    assert agent.status(agent.log_in(ann)) == 200 and publisher.fetches == 2
    publisher.answer = ("Gone", 404)
    assert ann.get(agent.url()).status_code == 400


def test_a_pinned_document_is_never_fetched(site, ann, publisher):
    site.run_command("client", "add", "Pinned", "--id", publisher.url, "--redirect-uri", CALLBACK)
    agent = Agent(site, publisher.url)
    assert agent.status(agent.log_in(ann)) == 200 and publisher.fetches == 0


def test_a_bad_document_is_refused(site, ann, publisher):
    url = Agent(site, publisher.url).url()
    for publisher.fields in (
        {"client_id": "https://other.example/client.json"},
        {"redirect_uris": ["javascript:1"]},
        {"client_secret": "known to all"},
        {"token_endpoint_auth_method": "client_secret_basic"},
        {"token_endpoint_auth_method": "private_key_jwt"},
        {"padding": "x" * documents.MAX_SIZE},
    ):
        assert ann.get(url).status_code == 400, publisher.fields
    publisher.fields = {}
    for publisher.answer in ("<html>", "[]", "[" * 10_000, ("", 500), redirect("/other.json")):
        assert ann.get(url).status_code == 400, publisher.answer
    assert publisher.fetches == 11


def test_a_document_at_a_private_address_is_not_fetched(site, ann, private_publisher):
    page = ann.get(Agent(site, private_publisher.url).url())
    assert (page.status_code, private_publisher.fetches) == (400, 0)
    assert "could not be fetched" in page.text


def test_only_a_plain_https_address_with_a_path_is_a_document():
    assert documents.is_address("https://agent.example/a/client.json?v=1")
    for rest in ("", "/", "/a/../b", "/%2E%2e/b", "/a#b", "@other.example/a"):
        assert not documents.is_address(f"https://agent.example{rest}")
    assert not documents.is_address("http://localhost/client.json")
