"""Discovery, and the kinds of app that the authorization server lives in."""

import json
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
from flask import Flask, request, session
from werkzeug.middleware.proxy_fix import ProxyFix

from flask_mcp import MCP, OAuthServer, User, current_context
from flask_mcp.wsgi import MCPMiddleware
from tests.support.oauth import ISSUER, Agent, Person, add_tools, answer_in, make_site
from tests.support.processes import ROOT, environment
from tests.support.wire import Wire

MANUAL = ROOT / "docs/oauth.md"
METADATA = "/.well-known/oauth-authorization-server"
RESOURCE = "/.well-known/oauth-protected-resource"


def test_metadata_answers_wherever_clients_look_with_one_issuer(site, agent):
    challenge = Wire(site, token=None).call("who").headers["WWW-Authenticate"]
    assert f'resource_metadata="http://localhost{RESOURCE}/mcp"' in challenge
    assert 'scope="admin read write"' in challenge
    for path in (RESOURCE, f"{RESOURCE}/mcp"):
        document = agent.http.get(path).json
        assert (document["resource"], document["authorization_servers"]) == (ISSUER, [ISSUER])
    for path in (METADATA, f"{METADATA}/mcp", "/mcp/.well-known/openid-configuration"):
        document = agent.http.get(path).json
        assert (document["issuer"], document["code_challenge_methods_supported"]) == (
            ISSUER,
            ["S256"],
        )
        assert "none" in document["token_endpoint_auth_methods_supported"]
        assert document["client_id_metadata_document_supported"]
    assert agent.http.get(document["jwks_uri"].removeprefix("http://localhost")).json == {
        "keys": []
    }


def test_browser_clients_may_read_the_endpoints_but_not_the_pages(agent, ann):
    origin = {"Origin": "https://inspector.example"}
    posts = [("POST", f"/mcp/oauth/{name}") for name in ("register", "token", "revoke")]
    for method, path in [("GET", METADATA), ("GET", RESOURCE), *posts]:
        for response in (
            agent.http.open(path, method=m, headers=origin) for m in (method, "OPTIONS")
        ):
            assert response.headers["Access-Control-Allow-Origin"] == "*"
        assert "Authorization" in response.headers["Access-Control-Allow-Headers"]
    assert "Access-Control-Allow-Origin" not in ann.get(agent.url(), headers=origin).headers


def test_the_apps_own_well_known_routes_stay_its_own(database_url):
    site = make_site(database_url, prepare=lambda app: app.get(METADATA)(lambda: "before"))
    site.get(RESOURCE, endpoint="later")(lambda: "after")
    http = Person(site, None)
    assert [http.get(path).text for path in (METADATA, RESOURCE)] == ["before", "after"]
    assert http.get(f"{METADATA}/mcp").json["issuer"] == ISSUER


@pytest.mark.parametrize("how", ["ProxyFix", "base_url"])
def test_behind_a_proxy_and_under_a_prefix(database_url, how):
    outside = "https://shop.example/v1"
    site = make_site(database_url, base_url=outside if how == "base_url" else None)
    fixed = ProxyFix(site, x_proto=1, x_host=1, x_prefix=1) if how == "ProxyFix" else site
    told = {"PROTO": "https", "HOST": "shop.example", "PREFIX": "/v1"}

    def proxy(environ, start_response):
        return fixed(
            environ | {f"HTTP_X_FORWARDED_{k}": v for k, v in told.items()}, start_response
        )

    agent, ann = Agent(proxy), Person(proxy)
    document = agent.http.get(f"{METADATA}/mcp", headers={"Host": "evil.example"}).json
    assert document["token_endpoint"] == f"{outside}/mcp/oauth/token"
    assert 'href="/v1/mcp/oauth/style.css"' in ann.get(agent.url()).text
    assert answer_in(ann.submit(agent.url(), allow="1"))["iss"] == f"{outside}/mcp"
    assert agent.status(agent.log_in(ann, resource=f"{outside}/mcp")) == 200


def test_servers_at_the_root_and_at_a_variable_path_keep_their_tokens_apart(database_url):
    app = Flask("several")
    app.config.update(SECRET_KEY="a key", MCP_DATABASE_URL=database_url)
    for name, url in (("root", "/"), ("teams", "/<team>/mcp")):
        mcp = MCP(app, name=name, url=url, oauth=OAuthServer(lambda: User("ann"), "/login"))
        mcp.tool(lambda: "here", name="who", description="T.")
    app.test_cli_runner().invoke(args="mcp db upgrade --server root")
    paths = ("", "/a/mcp", "/b/mcp")
    for path in paths:
        agent = Agent(app, path=path)
        assert agent.http.get(METADATA + path).json["issuer"] == f"http://localhost{path}"
        tokens = agent.log_in(Person(app, None), resource=f"http://localhost{path}/")
        statuses = {
            at: Wire(app, token=tokens["access_token"], path=at or "/").call("who").status
            for at in paths
        }
        assert statuses == dict.fromkeys(paths, 401) | {path: 200} and "scope" not in tokens


def test_plain_http_is_refused_with_the_fix_in_the_log(site, agent, log):
    base_url = "http://shop.example"
    assert Person(site, "ann", base_url).get(agent.url()).status_code == 500
    assert "ProxyFix" in log.text
    assert Agent(site, agent.id, base_url).redeem("x").json["error"] == "insecure_transport"


@pytest.fixture
def own_login(database_url, adapter):
    """An app without Flask-Login, whose users `make` makes."""

    def build(make, login_url="/login?app=1"):
        app = Flask("own")
        app.config.update(SECRET_KEY="a key", MCP_DATABASE_URL=database_url)
        app.get("/login")(lambda: session.update(name=request.args["name"]) or "")
        mcp = MCP(oauth=OAuthServer(lambda: "name" in session and make(session["name"]), login_url))
        add_tools(mcp)
        target = MCPMiddleware(app, mcp, app.config) if adapter == "middleware" else app
        app = target.flask_app if adapter == "middleware" else mcp.init_app(app) or app
        target.run_command = lambda *words: app.test_cli_runner().invoke(args=["mcp", *words])
        target.run_command("db", "upgrade")
        return mcp, target

    return build


def test_a_plain_user_needs_no_loader(own_login):
    mcp, target = own_login(lambda name: User(name, "acme", ["read", "write"]))
    mcp.tool(
        lambda: f"{current_context.tenant} {set(current_context.user.scopes)}",
        name="me",
        description="T.",
    )
    agent = Agent(target)
    assert answer_in(Person(target, None).get(agent.url())) == {"app": "1", "next": agent.url()}
    assert (
        agent.using(agent.log_in(Person(target), scope="read")).call("me").value == "acme {'read'}"
    )
    token = target.run_command("token", "create", "--user", "7", "--scope", "read").stdout.strip()
    assert Wire(target, token=token).call("look").value == "read"
    assert target.run_command("check").exit_code == 0


def test_any_other_user_needs_one(own_login, log):
    users = {("ann", "3"): SimpleNamespace(id="ann", tenant=3)}
    mcp, target = own_login(lambda name: users[name, "3"], lambda back: f"/in?to={len(back)}")
    agent, ann = Agent(target), Person(target)
    assert Person(target, None).get(agent.url()).location == f"/in?to={len(agent.url())}"
    assert ann.get(agent.url()).status_code == 500 and "@mcp.user_loader" in log.text
    mcp.user_loader(lambda user_id, tenant: users.get((user_id, tenant)))
    tokens = agent.log_in(ann)
    assert (tokens["scope"], agent.using(tokens).call("who").value) == ("", "ann")
    users["ann", "3"].is_active = False
    assert (agent.status(tokens), ann.get(agent.url()).status_code) == (401, 403)


def test_the_manuals_recipe_for_django(tmp_path):
    (recipe,) = re.findall(r"```python\n(from django.conf.*?)```", MANUAL.read_text(), re.DOTALL)
    (tmp_path / "recipe.py").write_text(recipe)
    command = [sys.executable, "-m", "tests.apps.django_login"]
    run = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert run.stdout.split() == ["/accounts/login/", "ann", "401"], run.stderr


def test_check_names_what_oauth_lacks(serve):
    output = serve(MCP(oauth=OAuthServer()), secret_key=None).cli("check").output
    for words in ("OAuth needs a SECRET_KEY", "current_user=", "MCP_DATABASE_URL"):
        assert words in output


def test_without_oauth_there_are_no_tables_or_routes(serve, mcp, database_url):
    wire = serve(mcp, database_url=database_url)
    assert "oauth" not in wire.cli("db", "upgrade").output
    assert wire.send(method="GET", path=METADATA).status == 404
    assert "oauth=" in wire.cli("token", "list").output


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "http://shop.example"},
        {"base_url": "shop.example"},
        {"scopes": ["read"]},
        {"scopes": {'a"b': "Words"}},
        {"current_user": User("ann")},
        {"access_token_lifetime": 0},
    ],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises((TypeError, ValueError)):
        OAuthServer(**options)


def test_connect_prints_what_each_client_takes(site, serve, mcp):
    url = "https://shop.example/mcp"

    def printed(run, client, *options):
        result = run("connect", client, "--url", "https://shop.example", *options)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()

    run = site.run_command
    assert printed(run, "claude") == printed(run, "ChatGPT") == url
    assert printed(run, "claude-code") == f"claude mcp add --transport http mcp {url}"
    assert printed(run, "codex") == f"codex mcp add mcp --url {url}"
    assert json.loads(printed(run, "vscode")) == {"servers": {"mcp": {"type": "http", "url": url}}}
    assert "HTTPS" in run("connect", "claude").output
    assert "--url must" in run("connect", "cursor", "--url", "shop.example").output
    run = serve(mcp).cli
    assert "OAuthServer" in run("connect", "claude", "--url", url).output
    assert shlex.split(printed(run, "claude-code", "--token", "a'$b"))[-1].endswith("Bearer a'$b")
    assert "export MCP_TOKEN=YOUR_TOKEN" in printed(run, "codex")
    cursor = json.loads(printed(run, "cursor"))["mcpServers"]["test"]
    assert cursor == {"url": url, "headers": {"Authorization": "Bearer YOUR_TOKEN"}}
    bridge = json.loads(printed(run, "claude-desktop", "--token", "t"))["mcpServers"]["test"]
    assert bridge["args"][1:3] == ["mcp-remote", url] and bridge["env"] == {
        "AUTHORIZATION": "Bearer t"
    }
