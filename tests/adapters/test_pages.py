"""`ui=`: the pages of MCP Apps."""

import asyncio

import pytest

from flask_mcp import Toolkit, ToolResult
from flask_mcp.transport import replies

APP_TYPE = "text/html;profile=mcp-app"
CSP = {"resourceDomains": ["https://static.example.com"]}


@pytest.fixture
def show(mcp, serve, tmp_path):
    """Serve `mcp` in an app that has these templates."""

    def show(templates=()):
        for name, source in dict(templates).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(source if isinstance(source, bytes) else source.encode())
        wire = serve(mcp)
        wire.app.template_folder = tmp_path
        return wire

    return show


def add_tool(server, name="chart", **options):
    server.tool(lambda: {"tea": 3}, name=name, description="Chart.", **options)


def page_of(wire, tool):
    uri = wire.tools()[tool]["_meta"]["ui"]["resourceUri"]
    return wire.request("resources/read", {"uri": uri}).result["contents"][0]


def listed(wire):
    return [each["uri"] for each in wire.request("resources/list").result["resources"]]


def test_a_template_is_rendered_by_the_app_and_gets_the_pages_settings(mcp, show, era):
    meta = {"ui": {"csp": CSP, "visibility": ["app"], "newer": 1}, "other": 2}
    add_tool(mcp, ui="chart.html", meta=meta)
    wire = show({"chart.html": "<h1>{{ brand }}</h1>{% include 'b.js' %}", "b.js": "draw()"})
    wire.app.context_processor(lambda: {"brand": "Tea & Co"})
    assert wire.tools()["chart"]["_meta"] == {
        "ui": {"resourceUri": "ui://app/chart.html", "visibility": ["app"], "newer": 1},
        "other": 2,
    }
    assert page_of(wire, "chart") == {
        "uri": "ui://app/chart.html",
        "mimeType": APP_TYPE,
        "text": "<h1>Tea &amp; Co</h1>draw()",
        "_meta": {"ui": {"csp": CSP}},
    }
    assert wire.call("chart").value == {"tea": 3}
    assert meta["ui"]["csp"] == CSP and "resourceUri" not in meta["ui"]
    assert wire.request("resources/list", headers={"Authorization": ""}).status == 401


@pytest.mark.parametrize("name", ["Chart.HTML", "pages/my chart.html", "{ü}#?.html"])
def test_a_template_works_as_it_was_named_and_saved(mcp, show, name):
    add_tool(mcp, ui=name)
    wire = show({name: "\ufeff<!doctype html>\r\n<p>Tee für zwei"})
    assert page_of(wire, "chart")["text"] == "<!doctype html>\n<p>Tee für zwei"


def test_a_tool_links_to_a_resource_that_is_declared_later(mcp, serve, era, adapter):
    add_tool(mcp, ui="ui://shop/chart")
    add_tool(mcp, "map", ui="ui://shop/maps/lyon")
    mcp.resource("ui://shop/chart", description="A.", meta={"ui": {"csp": CSP}})(lambda: "<p>")

    @mcp.resource("ui://shop/maps/{city}", description="B.")
    def map_of(city: str):
        return f"<p>{city}"

    wire = serve(mcp)
    chart, city = page_of(wire, "chart"), page_of(wire, "map")
    assert (chart["mimeType"], chart["_meta"]) == (APP_TYPE, {"ui": {"csp": CSP}})
    assert city == {"uri": "ui://shop/maps/lyon", "mimeType": APP_TYPE, "text": "<p>lyon"}


def test_toolkits_and_exposed_views_have_pages(mcp, show):
    add_tool(toolkit := Toolkit("sales"), ui="chart.html")
    mcp.register_toolkit(toolkit)
    mcp.expose("totals", name="totals", description="Totals.", ui="chart.html")
    wire = show({"chart.html": "<p>"})
    wire.app.add_url_rule("/totals", "totals", lambda: {"tea": 3})
    assert [page_of(wire, tool)["text"] for tool in ("sales__chart", "totals")] == ["<p>", "<p>"]
    assert listed(wire) == ["ui://sales/chart.html", "ui://app/chart.html"]


def test_a_page_is_hidden_from_those_who_see_none_of_its_tools(mcp, show):
    add_tool(mcp, "hers", ui="chart.html", visible=lambda user: user.id == "ann")
    add_tool(mcp, "his", ui="chart.html", visible=lambda user: user.id == "bob")
    wire, uri = show({"chart.html": "<p>"}), "ui://app/chart.html"
    assert [listed(wire.as_user(name)) for name in ("ann", "bob", "eve")] == [[uri], [uri], []]
    assert "error" in wire.as_user("eve").request("resources/read", {"uri": uri}).json
    add_tool(mcp, "anyones", ui="chart.html")
    assert listed(wire.as_user("eve")) == [uri]


@pytest.mark.parametrize(
    ("ui", "templates", "complaint"),
    [
        ("a.html", {}, "no template 'a.html'"),
        ("../a.html", {}, "no template '../a.html'"),
        ("a.html", {"a.html": "\n{% if %}"}, "a.html, line 2"),
        ("a.html", {"a.html": "{{ 1 | nope }}"}, "No filter named 'nope'"),
        ("a.html", {"a.html": "für".encode("cp1252")}, "a.html is not saved as UTF-8"),
        ("a.html", {"a.html": "{% extends 'b' %}", "b": "{% include 'c' %}"}, "no template 'c'"),
        ("a.html", {"a.html": "{% from 'b' import m %}", "b": "{{"}, "b, line 1"),
        ("ui://shop/typo", {}, "Nothing serves ui://shop/typo"),
        ("ui://shop/plain", {}, "Drop mime_type= from ui://shop/plain"),
    ],
)
def test_a_page_that_cannot_be_shown_stops_the_start(mcp, show, log, ui, templates, complaint):
    mcp.resource("ui://shop/plain", description="A.", mime_type="text/html")(lambda: "<p>")
    add_tool(mcp, ui=ui)
    wire = show(templates)
    check = wire.cli("check")
    assert check.exit_code == 1 and "The page of chart" in check.output
    assert complaint in check.output
    assert wire.call("chart").status == 500 and complaint in log.text


def test_the_check_allows_what_jinja_does(mcp, show):
    add_tool(mcp, ui="a.html")
    source = """{% include 'no' ignore missing %}{% include ['no', 'b'] %}
                {%- if false %}{% include 'a.html' %}{% include chosen %}{% endif %}"""
    assert page_of(show({"a.html": source, "b": "<p>"}), "chart")["text"] == "<p>"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"ui": "https://example.com/a.html"}, "a template's name or a ui:// URI"),
        ({"ui": "UI://shop/a"}, "a template's name or a ui:// URI"),
        ({"ui": True}, "a template's name or a ui:// URI"),
        ({"ui": "ui://shop/a", "meta": {"ui": {"csp": CSP}}}, "ignore a tool's csp"),
        ({"ui": "a.html", "meta": {"ui": {"resourceUri": "ui://b"}}}, "no resourceUri"),
        ({"ui": "a.html", "meta": {"ui": {"csp": CSP}}}, "another tool shows a.html"),
    ],
)
def test_mistakes_are_refused_as_they_are_declared(mcp, options, complaint):
    add_tool(mcp, "first", ui="a.html")
    with pytest.raises(TypeError, match=complaint):
        add_tool(mcp, **options)


def test_only_a_server_with_pages_advertises_the_extension(mcp, show):
    wire = show({"chart.html": "<p>"})
    assert "extensions" not in wire.request("server/discover").result["capabilities"]
    add_tool(mcp, ui="chart.html")
    advertised = wire.request("server/discover").result["capabilities"]["extensions"]
    assert advertised == {"io.modelcontextprotocol/ui": {}}


def test_calls_stay_on_the_fast_path_with_the_extension_advertised(mcp, show, era, monkeypatch):
    add_tool(mcp, ui="chart.html")
    mcp.tool(lambda: ToolResult("a", meta={"b": 1}), name="worded", description="Worded.")
    mcp.tool(lambda: "c", name="plain", description="Plain.")
    wire, spliced, loops = show({"chart.html": "<p>"}), [], []
    splice, start_loop = replies.result, asyncio.BaseEventLoop.run_forever

    def watched_splice(request_id, fields, encoded=None):
        spliced.append(encoded is not None)
        return splice(request_id, fields, encoded)

    def watched_loop(loop):
        loops.append(loop)
        start_loop(loop)

    monkeypatch.setattr(replies, "result", watched_splice)
    monkeypatch.setattr(asyncio.BaseEventLoop, "run_forever", watched_loop)
    assert mcp.sdk_server.extensions
    assert [wire.call(name).value for name in ("chart", "worded", "plain")] == [
        {"tea": 3},
        "a",
        "c",
    ]
    assert (spliced, loops) == ([True] * 3, [])

    # The control: middleware does leave that path, and this test sees it.
    mcp.sdk_server.middleware.append(lambda context, call_next: call_next(context))
    assert wire.call("plain").value == "c"
    assert not spliced[-1] and loops
