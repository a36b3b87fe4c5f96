"""An app with Flask-Login and OAuth, a person at a browser, and a client that hides nothing."""

import base64
import hashlib
import html
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

from flask import Flask, request
from flask_login import LoginManager, login_user
from werkzeug.test import Client

from flask_mcp import MCP, Context, OAuthServer
from tests.support.wire import Wire

ISSUER = "http://localhost/mcp"
CALLBACK = "https://agent.example/done"
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:43]


@dataclass
class Member:
    id: str
    scopes: tuple = ("read", "write")
    tenant: str | None = None
    is_active: bool = True
    stamp: int = 0
    is_authenticated = True

    def get_id(self):
        return f"{self.id}:{self.stamp}"


def add_tools(mcp):
    written = []

    @mcp.tool
    def who(ctx: Context) -> str:
        """Say who calls."""
        return ctx.user_id

    @mcp.tool(mutating=True)
    def scribble() -> str:
        """Write, with no scope."""
        written.append("scribble")
        return "done"

    mcp.tool(lambda: "read", name="look", description="T.", scopes=["read"])
    mcp.tool(lambda: "paid", name="pay", description="T.", scopes=["write"], mutating=True)
    mcp.tool(lambda: "ruled", name="rule", description="T.", scopes=["admin"])
    return written


def make_site(database_url, config=(), prepare=lambda app: None, **options):
    app = Flask("site")
    app.config.update(SECRET_KEY="a key", MCP_DATABASE_URL=database_url, **dict(config))
    app.members = {name: Member(name) for name in ("ann", "bob")}
    logins = LoginManager(app)
    logins.login_view = "login"
    logins.user_loader(lambda login_id: app.members.get(login_id.partition(":")[0]))

    @app.get("/login")
    def login():
        return str(login_user(app.members[request.args["name"]]))

    prepare(app)
    app.mcp = MCP(app, oauth=OAuthServer(**options))
    app.written = add_tools(app.mcp)
    app.run_command = lambda *words: app.test_cli_runner().invoke(args=["mcp", *words])
    assert "oauth: " in app.run_command("db", "upgrade").output
    return app


def hidden_fields(page):
    found = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in found}


def answer_in(response):
    assert response.status_code in (302, 303), response.text
    return dict(parse_qsl(urlsplit(response.location).query))


class Person(Client):
    def __init__(self, target, name="ann", base_url="http://localhost"):
        super().__init__(target)
        self.base_url = base_url
        if name:
            self.get(f"/login?name={name}")

    def open(self, *args, **kwargs):
        return super().open(*args, **{"base_url": self.base_url, **kwargs})

    def submit(self, url, headers=None, **fields):
        page = self.get(url)
        assert page.status_code == 200, page.text
        return self.post(url, data=hidden_fields(page) | fields, headers=headers)


class Agent:
    """An OAuth client. It registers itself unless it is given an id."""

    def __init__(
        self, target, client_id=None, base_url="http://localhost", path="/mcp", **metadata
    ):
        self.target, self.http, self.secret = target, Person(target, None, base_url), None
        self.id, self.path = client_id, path
        if client_id is None:
            usual = {"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
            registered = self.http.post(f"{path}/oauth/register", json=usual | metadata)
            assert registered.status_code == 201, registered.text
            self.id, self.secret = (registered.json.get(f"client_{x}") for x in ("id", "secret"))

    def url(self, **changes):
        fields = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": CALLBACK,
            "state": "s t",
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
        }
        return f"{self.path}/oauth/authorize?{urlencode(_present(fields | changes), doseq=True)}"

    def code(self, person, choices=(), **changes):
        return answer_in(person.submit(self.url(**changes), allow="1", **dict(choices)))["code"]

    def post(self, endpoint, auth=None, **fields):
        data = _present({"client_id": self.id, "client_secret": self.secret} | fields)
        return self.http.post(f"{self.path}/oauth/{endpoint}", data=data, auth=auth)

    def redeem(self, code, **changes):
        fields = {"code": code, "code_verifier": VERIFIER, "redirect_uri": CALLBACK} | changes
        return self.post("token", **{"grant_type": "authorization_code"} | fields)

    def refresh(self, tokens, **changes):
        old = tokens["refresh_token"]
        return self.post("token", grant_type="refresh_token", refresh_token=old, **changes)

    def log_in(self, person, choices=(), **changes):
        same = {name: changes[name] for name in changes.keys() & {"redirect_uri", "resource"}}
        response = self.redeem(self.code(person, choices, **changes), **same)
        assert response.status_code == 200, response.text
        return response.json

    def using(self, tokens):
        return Wire(self.target, token=tokens["access_token"])

    def status(self, tokens, **headers):
        return self.using(tokens).request("tools/list", headers=headers).status


def _present(fields):
    return {name: value for name, value in fields.items() if value is not None}


class Storage:
    """Where the official client keeps what it is given."""

    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client
