"""Setting the extension up, its commands, and its test client."""

import json
from typing import Annotated

import pytest
from flask import Blueprint, Flask, Response, g, request
from flask_login import LoginManager, UserMixin
from flask_sqlalchemy import SQLAlchemy
from mcp import MCPError
from pydantic import Field

from flask_mcp import MCP, Context, ToolError, User
from tests.support.users import load_user
from tests.support.wire import Wire


def named(name, app=None, **options):
    mcp = MCP(app, name=name, public=True, **options)
    mcp.tool(lambda: name, name="which", description="Say which server this is.")
    return mcp


def which(app, path):
    return Wire(app, path=path).call("which").value


def test_one_server_in_several_apps_with_their_own_settings():
    mcp, first, second = named("a"), Flask("first"), Flask("second")
    second.config["MCP_URL"] = "/agents"
    mcp.init_app(first), mcp.init_app(second)
    assert which(first, "/mcp") == which(second, "/agents") == "a"
    assert Wire(second).call("which").status == 404


def test_several_servers_in_one_app_and_nested_blueprints():
    app, api = Flask("x"), Blueprint("api", __name__)
    named("a", app), named("b", app, url="/b")
    app.register_blueprint(named("c").blueprint, url_prefix="/c/mcp")
    api.register_blueprint(named("d").blueprint, url_prefix="/mcp")
    app.register_blueprint(api, url_prefix="/api/<version>")
    assert [which(app, path) for path in ("/mcp", "/b", "/c/mcp/", "/api/v2/mcp")] == list("abcd")
    cli = app.test_cli_runner()
    assert "a, b, c, d" in cli.invoke(args="mcp tools").output
    assert cli.invoke(args="mcp call which --server c").output == "c\n"


@pytest.mark.parametrize(
    ("config", "options", "fix"),
    [
        ({}, {"name": "b"}, "url="),
        ({}, {"name": "a", "url": "/b"}, "name="),
        ({"MCP_TIMEOUT": "soon"}, {"name": "b", "url": "/b"}, "MCP_TIMEOUT"),
        ({"MCP_DATABASE_URL": "oracle://x"}, {"name": "b", "url": "/b"}, "postgresql://"),
    ],
)
def test_a_bad_set_up_names_its_fix(config, options, fix):
    app = Flask("x")
    named("a", app)
    app.config.update(config)
    with pytest.raises(ValueError, match=fix):
        MCP(app, **options)


def test_the_apps_hooks_run_after_the_token_and_may_touch_the_request(mcp):
    class OwnResponse(Response):
        default_mimetype = "text/xml"

    app, seen = Flask("x"), []
    app.response_class = OwnResponse
    app.url_value_preprocessor(lambda *_: request.args.get("early") and request.get_data())
    app.before_request(
        lambda: seen.append((g.mcp_user.id, request.get_json()["method"], request.form))
    )
    app.after_request(
        lambda response: response.headers.add("X-Size", len(response.get_data())) or response
    )
    app.errorhandler(Exception)(lambda error: ("<h1>Oops</h1>", 500))
    mcp.init_app(app)
    mcp.tool(lambda: "ok", name="plain", description="T.")
    mcp.tool(lambda: "ok", name="streamed", description="T.", stream=True)
    for path in ("/mcp", "/mcp?early=1"):
        for name in ("plain", "streamed"):
            answer = Wire(app, path=path).call(name)
            assert answer.value == "ok" and "X-Size" in answer.headers
    assert [each[:2] for each in seen] == [("ann", "tools/call")] * 4
    assert Wire(app).send(b"{").json["error"]["code"] == -32700


def test_authenticate_guards_any_other_view(mcp):
    app = Flask("x")
    mcp.init_app(app)
    app.get("/me")(lambda: mcp.authenticate().id)
    assert Wire(app).send(method="GET", path="/me").body == b"ann"
    refused = Wire(app, token="wrong").send(method="GET", path="/me")
    assert refused.status == 401 and "invalid_token" in refused.headers["WWW-Authenticate"]


@pytest.fixture
def wire(mcp, serve, adapter):
    @mcp.tool(mutating=True)
    def tag(ctx: Context, name: str, ids: list[int], limit: int = 1) -> dict:
        """Tag things.

        At length.
        """
        if not ids:
            raise ToolError("Nothing to tag.")
        return {"name": name, "ids": ids, "limit": limit, "by": [ctx.tenant, ctx.user_id]}

    mcp.tool(lambda: "", name="hidden", description="H.", visible=lambda user: user.id == "root")
    mcp.resource("x://a", name="a", description="An a.")(lambda: "a")
    mcp.prompt(lambda: "Hi", name="greet", description="A greeting.")
    return serve(mcp)


def test_the_commands_list_what_is_served(wire):
    assert wire.cli("tools").output.splitlines() == [
        "Tool    Access  Arguments           Description",
        "tag     writes  name, ids, [limit]  Tag things.",
        "hidden  reads                       H.",
    ]
    assert json.loads(wire.cli("tools", "--json").output)["tools"] == list(
        wire.as_user("root").tools().values()
    )
    assert "hidden" not in wire.cli("tools", "--user", "ann").output
    assert "x://a  a     An a." in wire.cli("resources").output
    assert "A greeting." in wire.cli("prompts").output


def test_call_reads_values_by_the_schema(wire):
    result = wire.cli(
        "call", "tag", "name=007=x", "ids=[1,2]", "limit=3", "--user", "7", "--tenant", "t"
    )
    assert json.loads(result.output) == {
        "name": "007=x",
        "ids": [1, 2],
        "limit": 3,
        "by": ["t", "7"],
    }
    assert '"bob"' in wire.cli("call", "tag", "name=a", "ids=[1]", "--token", "token-of-bob").output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tag name=a ids=[] --user 1", "Nothing to tag"),
        ("tag name=a --user 1", "INVALID_PARAMS"),
        ("tag name --user 1", "KEY=VALUE"),
        ("nope --user 1", "Unknown tool"),
        ("tag --token wrong", "not valid"),
        ("tag", "--user"),
    ],
)
def test_call_exits_with_an_error(wire, words, message):
    result = wire.cli("call", *words.split())
    assert result.exit_code != 0 and message in result.output


@pytest.mark.parametrize("loader", ["user_loader", "Flask-Login"])
def test_call_acts_as_the_apps_own_user(loader, tmp_path):
    app = Flask("host")
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/app.db"
    db, mcp = SQLAlchemy(app), MCP(app)
    mcp.token_loader(lambda token: None)

    class Member(UserMixin, db.Model):
        id = db.Column(db.Integer, primary_key=True)
        name = db.Column(db.String(9))

    def load(id, tenant=None):
        return db.session.get(Member, int(id))

    (mcp if loader == "user_loader" else LoginManager(app)).user_loader(load)

    @mcp.tool(mutating=True, scopes=["write"])
    def rename(ctx: Context, name: str):
        """Change your name, and give the old one."""
        if isinstance(ctx.user, User):
            return "a stand-in"
        old, ctx.user.name = ctx.user.name, name
        return old

    def run(user, name):
        words = f"mcp call rename name={name} --user {user} --scope write"
        return app.test_cli_runner().invoke(args=words).output

    with app.app_context():
        db.create_all()
        db.session.add(Member(id=7, name="Ann"))
        db.session.commit()
        engine = db.engine
    assert run(7, "Bea").endswith("Ann\n") and run(7, "Cy").endswith("Bea\n")
    for unknown in (8, "demo"):
        output = run(unknown, "Di")
        assert f"no active user '{unknown}'" in output and output.endswith("a stand-in\n")
    engine.dispose()


def test_the_test_client_sends_the_headers_that_a_tool_asks_for(mcp, serve):
    @mcp.tool
    def where(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
        """Say where."""
        return region

    assert mcp.test_client(serve(mcp).app, User(1)).call("where", region="東京").text == "東京"


def test_the_test_client(mcp, wire):
    client = mcp.test_client(wire.app, user=User(1))
    assert [tool["name"] for tool in client.tools()] == ["tag"]
    assert client.call("tag", name="東京", ids=[1]).structured["by"] == [None, "1"]
    assert client.call("tag", name="a", ids=[]).error["message"] == "Nothing to tag."
    assert (client.read("x://a")["text"], client.prompt("greet")[0]["content"]["text"]) == (
        "a",
        "Hi",
    )
    assert mcp.test_client(wire.app, token="token-of-root").call("hidden").text == ""
    with pytest.raises(MCPError, match="token is required"):
        mcp.test_client(wire.app).tools()


def test_the_test_client_gets_past_trusted_hosts_and_forced_https():
    app = Flask("x")
    app.config["TRUSTED_HOSTS"] = [".shop.example"]
    app.before_request(lambda: None if request.is_secure else ("", 301))
    assert named("a", app).test_client(app).call("which").text == "a"


def test_a_configured_tracer_gets_the_sdks_spans(monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public setter cannot be undone.
    named("a", app := Flask("x")).token_loader(load_user)
    assert which(app, "/mcp") == "a"
    assert [span.name for span in spans.get_finished_spans()] == ["tools/call which"]
