"""`meta=`, `icons=` and `ctx.meta`."""

import asyncio
import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_types import SERVER_INFO_META_KEY, Icon

from flask_mcp import MCP, Context, ToolResult
from tests.support.processes import serving
from tests.support.strategies import json_values
from tests.support.tasks import TaskWire
from tests.support.users import load_user
from tests.support.wire import MODERN, official_client

PNG, SVG = "https://example.com/a.png", "data:image/svg+xml;base64,PHN2Zy8+"


def own_meta(result):
    return {k: v for k, v in result.get("_meta", {}).items() if k != SERVER_INFO_META_KEY}


def test_the_official_client_sees_meta_and_icons_everywhere(serve, era):
    labels = {"meta": {"example.com/since": date(2020, 1, 2)}, "icons": PNG}
    meta, icons = {"example.com/since": "2020-01-02"}, [Icon(src=PNG)]
    mcp = MCP(public=True, **labels)
    mcp.resource("shop://policy", description="A.", **labels)(lambda: "text")
    mcp.prompt(lambda: "Hello", name="greet", description="C.", **labels)

    @mcp.resource("shop://logo/{size}", description="B.", **labels)
    def logo(size: int):
        return bytes(size)

    @mcp.tool(**labels)
    def echo(ctx: Context) -> ToolResult:
        """D."""
        link = {"type": "resource_link", "uri": "shop://policy", "name": "p", "icons": icons}
        return ToolResult(content=[link], meta={"heard": ctx.meta["example.com/language"]})

    async def drive(url):
        async with official_client(url, era, None) as client:
            assert client.server_info.icons == icons
            for (entry,) in (
                (await client.list_tools()).tools,
                (await client.list_resources()).resources,
                (await client.list_resource_templates()).resource_templates,
                (await client.list_prompts()).prompts,
            ):
                assert (entry.meta, entry.icons) == (meta, icons)
            for uri in ("shop://policy", "shop://logo/48"):
                assert (await client.read_resource(uri)).contents[0].meta == meta
            result = await client.call_tool("echo", meta={"example.com/language": "de"})
            assert (result.meta["heard"], result.content[0].icons) == ("de", icons)

    with serving(serve(mcp).app) as origin:
        asyncio.run(drive(f"{origin}/mcp"))


def test_the_servers_own_are_sent_once(serve, era):
    mcp = MCP(public=True, meta={"team": "a"}, icons=[SVG])
    mcp.tool(lambda: 1, name="one", description="One.")
    wire = serve(mcp)
    if era == MODERN:
        hello = wire.request("server/discover")
    else:
        client = {"name": "test", "version": "1"}
        params = {"protocolVersion": era, "capabilities": {}, "clientInfo": client}
        hello = wire.request("initialize", params)
    assert own_meta(hello.result) == {"team": "a"} and SVG.encode() in hello.body
    later = wire.call("one")
    assert own_meta(later.result) == {} and SVG.encode() not in later.body


def test_any_meta_arrives_whole_and_once_with_or_without_the_splice(serve, era):
    async def passing(context, call_next):
        return await call_next(context)

    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    held, wires = [None], []
    for middleware in ([], [passing]):
        mcp = MCP(public=True)
        mcp.tool(lambda: ToolResult("a", meta=held[0]), name="give", description="Give.")
        mcp.sdk_server.middleware += middleware
        wires.append(serve(mcp))

    @given(st.dictionaries(st.text() | st.just("_meta"), json_values, max_size=3))
    def check(meta):
        held[0] = meta
        spliced, through_sdk = (wire.call("give") for wire in wires)
        result = json.loads(spliced.body, object_pairs_hook=without_repeats)["result"]
        assert own_meta(result) == meta
        assert (SERVER_INFO_META_KEY in result.get("_meta", ())) == (era == MODERN)
        # The SDK leaves out a key whose value is null.
        assert None in meta.values() or result == through_sdk.result

    check()


def test_a_results_meta_is_redacted_and_replayed_and_cannot_forge_ours(serve, era, tmp_path):
    mcp = MCP(name="bank", secrets=["KEY"])
    mcp.token_loader(load_user)
    mcp.secret_loader(lambda toolkit, name, user: "a long secret")

    @mcp.tool(mutating=True, idempotency_key="key")
    def pay(ctx: Context, key: str):
        """Pay."""
        forged = {"flask-mcp/replayed": True, SERVER_INFO_META_KEY: {"name": "other"}}
        return ToolResult("Paid.", meta={"with": ctx.secret("KEY"), **forged})

    wire = serve(mcp, database_url=f"sqlite:///{tmp_path}/keys.db", upgrade=True)
    first, again = (wire.call("pay", key="k") for _ in range(2))
    assert own_meta(first.result) == {"with": "[redacted]"} and b"other" not in first.body
    assert own_meta(again.result) == {"with": "[redacted]", "flask-mcp/replayed": True}


def test_a_task_hears_and_gives_meta(mcp, serve, era, tmp_path):
    @mcp.tool(task=True)
    def report(ctx: Context):
        """Report."""
        return ToolResult("Done.", meta={"heard": ctx.meta["language"]})

    wire = serve(mcp, database_url=f"sqlite:///{tmp_path}/tasks.db", upgrade=True)
    tasks, call = TaskWire(wire.app), {"params": {"name": "report"}, "meta": {"language": "de"}}
    awaited = wire.request("tools/call", **call).result
    polled = tasks.at_rest(tasks.request("tools/call", **call).result["taskId"])["result"]
    assert own_meta(awaited) == own_meta(polled) == {"heard": "de"}


@pytest.mark.parametrize("meta", [{"a": object()}, ["a"], {1: 2}])
def test_a_result_with_bad_meta_commits_nothing(mcp, serve, db, meta):
    @mcp.tool(mutating=True)
    def add(ctx: Context):
        """Add."""
        ctx.db.cursor().execute("INSERT INTO things VALUES ('a')")
        return ToolResult("Added.", meta=meta)

    assert serve(mcp, database_url=db.url).call("add").error["code"] == "INTERNAL_ERROR"
    assert db("SELECT * FROM things") == []


def test_a_request_without_meta_gives_an_empty_one(mcp, serve):
    @mcp.tool
    def echo(ctx: Context):
        """Echo."""
        return ctx.meta

    message = {"id": 1, "method": "tools/call", "params": {"name": "echo"}}
    assert serve(mcp).send(message, {"MCP-Protocol-Version": "2025-11-25"}).value == {}


def test_an_icon_is_a_url_a_dict_or_a_model(mcp, serve):
    icons = [SVG, {"src": PNG, "mime_type": "image/png"}, Icon(src=PNG, theme="dark")]
    mcp.tool(lambda: 1, name="one", description="One.", icons=icons)
    mcp.tool(lambda: 2, name="two", description="Two.", icons=[], meta={})
    one, two = serve(mcp).tools().values()
    assert one["icons"] == [
        {"src": SVG},
        {"src": PNG, "mimeType": "image/png"},
        {"src": PNG, "theme": "dark"},
    ]
    assert not two.keys() & {"icons", "_meta"}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"icons": "/static/a.png"}, "Give a full https: or data: URL"),
        ({"icons": ["javascript:alert(1)"]}, "Give a full https: or data: URL"),
        ({"icons": [{"src": PNG, "size": "48x48"}]}, "Bad icon: size"),
        ({"icons": [{"src": PNG, "sizes": "48x48"}]}, "Bad icon: sizes"),
        ({"icons": [3]}, "Bad icon: its type"),
        ({"meta": "a"}, "must be a dict"),
        ({"meta": {"a": object()}}, "must be JSON"),
    ],
)
def test_mistakes_are_refused_as_they_are_declared(mcp, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        MCP(**options)
    with pytest.raises((TypeError, ValueError), match=complaint):
        mcp.tool(lambda: 1, name="one", description="One.", **options)
