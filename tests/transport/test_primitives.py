"""Resources, prompts, completions and lists."""

from functools import partial
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

import pytest
from flask import abort
from hypothesis import given
from hypothesis import strategies as st
from mcp_types import GetPromptResult, ImageContent, PromptMessage
from pydantic import Field

from flask_mcp import MCP, Context, ToolError
from tests.support.wire import HANDSHAKE, MODERN, Wire, strict_json


@pytest.fixture
def wire(mcp, serve, db, adapter):
    mcp.resource("shop://logo", name="logo", description="Logo.", mime_type="image/png")(
        lambda: b"\xff"
    )

    @mcp.resource("shop://orders/{id}{?note}")
    def order(ctx: Context, id: int, note: str = ""):
        """An order."""
        if id == 2:
            ctx.db.execute("INSERT INTO things VALUES ('private')")
        return {1: {"user": ctx.user_id, "note": note}, 3: None}[id] if id != 4 else abort(404)

    @mcp.resource("file://{+path}")
    def file(path: str):
        """A file."""
        return path

    @mcp.prompt
    def review(code: str, lines: Annotated[int, Field(description="How many.")] = 5):
        """Review code."""
        if not code:
            raise ToolError("No code.")
        return [f"{code} {lines + 1}", {"role": "assistant", "content": "Gladly."}]

    @mcp.completion
    def suggest(ctx: Context, ref: str, argument: str, value: str):
        return [f"{ctx.user_id} {ref} {argument} {value}"] * 101

    return serve(mcp, database_url=db.url)


def read(wire, uri):
    return wire.request("resources/read", {"uri": uri})


def test_resources_are_text_json_or_binary(wire, era, log):
    assert read(wire, "shop://logo").result["contents"] == [
        {"uri": "shop://logo", "mimeType": "image/png", "blob": "/w=="}
    ]
    assert read(wire, "file://a/b.txt").result["contents"][0]["text"] == "a/b.txt"
    (order,) = read(wire, "shop://orders/1?note=a%20b").result["contents"]
    assert (order["mimeType"], order["text"]) == ("application/json", '{"user":"ann","note":"a b"}')
    assert log.records[-1].tool == "shop://orders/{id}{?note}"
    assert [each["uri"] for each in wire.request("resources/list").result["resources"]] == [
        "shop://logo"
    ]
    assert len(wire.request("resources/templates/list").result["resourceTemplates"]) == 2


@pytest.mark.parametrize(
    "uri", ["shop://nope", "shop://orders/3", "shop://orders/4", "file://a/../../x", "file:///etc"]
)
def test_what_is_not_there_is_not_found(wire, era, uri):
    code = -32602 if era == MODERN else -32002
    assert read(wire, uri).json["error"] == {
        "code": code,
        "message": "Resource not found",
        "data": {"uri": uri},
    }


def test_a_resource_is_read_only_and_its_errors_are_masked(wire, db):
    answer = read(wire, "shop://orders/2")
    assert (answer.json["error"]["code"], answer.json["error"]["data"]["code"]) == (
        -32603,
        "INTERNAL_ERROR",
    )
    assert b"INSERT" not in answer.body and db("SELECT * FROM things") == []


def test_prompts(wire, era):
    def get(**arguments):
        return wire.request("prompts/get", {"name": "review", "arguments": arguments})

    assert wire.request("prompts/list").result["prompts"][0]["arguments"] == [
        {"name": "code", "required": True},
        {"name": "lines", "required": False, "description": "How many."},
    ]
    assert get(code="x", lines="2").result["messages"] == [
        {"role": "user", "content": {"type": "text", "text": "x 3"}},
        {"role": "assistant", "content": {"type": "text", "text": "Gladly."}},
    ]
    assert (
        get().json["error"]["code"] == -32602
        and get(code="").json["error"]["message"] == "No code."
    )


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        (
            {"days": "", "tone": "", "ids": " ", "urgent": "", "owner": ""},
            {"days": 7, "tone": "Warm", "ids": [], "urgent": False, "owner": None},
        ),
        (
            {"days": " 3 ", "urgent": "Yes", "tone": "cold"},
            {"days": 3, "urgent": True, "tone": "Cold"},
        ),
        ({"ids": "1, 2,", "tags": "a, b"}, {"ids": [1, 2], "tags": ["a", "b"]}),
        ({"ids": "1", "tags": "a, b\r\nc"}, {"ids": [1], "tags": ["a, b", "c"]}),
        ({"ids": "[1, 2]", "tags": "12"}, {"ids": [1, 2], "tags": ["12"]}),
        ({"topic": ""}, {"topic": ""}),
        ({"topic": "a, b"}, {"topic": "a, b"}),
    ],
)
def test_prompt_arguments_are_read_as_a_form_sends_them(mcp, serve, sent, seen):
    @mcp.prompt
    def report(
        topic: str,
        owner: int | None,
        days: int = 7,
        tone: Literal["Warm", "Cold"] = "Warm",
        ids: list[int] = [],  # noqa: B006
        tags: list[str] | None = None,
        urgent: bool = False,
    ):
        """Report."""
        return locals()

    params = {"name": "report", "arguments": {"topic": "t", **sent}}
    (message,) = serve(mcp).request("prompts/get", params).result["messages"]
    assert seen.items() <= strict_json(message["content"]["text"]).items()


IMAGE = ImageContent(data="AA==", mime_type="image/png")


@pytest.mark.parametrize(
    "value",
    [
        ("See.", IMAGE),
        {"role": "user", "content": ["See.", IMAGE]},
        GetPromptResult(
            messages=[
                PromptMessage(role="user", content=each)
                for each in ({"type": "text", "text": "See."}, IMAGE)
            ]
        ),
    ],
)
def test_a_prompt_may_mix_content(mcp, serve, value):
    mcp.prompt(lambda: value, name="look", description="Look.")
    messages = serve(mcp).request("prompts/get", {"name": "look"}).result["messages"]
    assert [each["content"]["type"] for each in messages] == ["text", "image"]


@pytest.fixture
def text_at(mcp, serve):
    for uri in ("shop://café/menu card", "https://Shop.example", "shop://pages/~ann"):
        mcp.resource(uri, description="Fixed.")(partial(lambda uri: uri, uri))

    @mcp.resource("shop://find{?q,tags,limit,path}")
    def find(q: str = "", tags: list[str] = [], limit: int = 5, path: str = ""):  # noqa: B006
        """Find."""
        return f"{q}|{'+'.join(tags)}|{limit}"

    @mcp.resource("shop://bücher/{title}")
    def book(title: str):
        """A book."""
        return title

    mcp.resource("shop://pages/{title}")(book)
    wire = serve(mcp)
    wire.era = wire.headers["MCP-Protocol-Version"] = HANDSHAKE  # It has no header for the URI.

    def text_at(uri):
        answer = read(wire, uri).json
        return answer["result"]["contents"][0]["text"] if "result" in answer else None

    return text_at


@pytest.mark.parametrize(
    ("uri", "text"),
    [
        ("shop://caf%C3%A9/menu%20card", "shop://café/menu card"),
        ("SHOP://caf%c3%a9/menu card", "shop://café/menu card"),
        ("https://shop.example/", "https://Shop.example"),
        ("shop://pages/%7Eann", "shop://pages/~ann"),
        ("shop://b%c3%bccher/Emma", "Emma"),
        ("shop://bücher/Eats, Shoots", "Eats, Shoots"),
        ("shop://bücher/u:12", "u:12"),
        ("shop://find?q=/help", "/help||5"),
        ("shop://find?q=%2Fhelp&limit=", "/help||5"),
        ("shop://find?q=green+tea%2B&tags=a,b", "green tea+|a+b|5"),
        ("shop://find?tags=a&tags=b&limit=2", "|a+b|2"),
        ("shop://find?", "||5"),
        ("shop://find?path=/etc/passwd", None),
        ("shop://find?q=../x", None),
        ("shop://bücher/%2Fetc", None),
        ("shop://bücher/%2E%2E", None),
        ("shop://bücher/C:%5Cx", None),
    ],
)
def test_a_uri_is_found_however_a_client_encodes_it(text_at, uri, text):
    assert text_at(uri) == text


def test_any_query_arrives_whole(text_at):
    @given(st.text().filter(lambda q: q.strip() and "\0" not in q and ".." not in q))
    def check(q):
        assert text_at(f"shop://find?{urlencode({'q': q})}") == f"{q}||5"
        assert text_at(f"shop://find?q={quote(q, safe='')}") == f"{q}||5"

    check()


def test_completions_are_cut_to_the_protocols_limit(wire, era):
    params = {
        "ref": {"type": "ref/prompt", "name": "review"},
        "argument": {"name": "code", "value": "d"},
    }
    completion = wire.request("completion/complete", params).result["completion"]
    assert completion == {"values": ["ann review code d"] * 100, "total": 101, "hasMore": True}


def test_a_resource_must_take_the_variables_of_its_template(mcp):
    with pytest.raises(TypeError, match="variables of 'x://{id}': id"):
        mcp.resource("x://{id}", description="R.")(lambda: "")


def test_lists_come_in_pages(mcp, serve, era):
    for name in "abcde":
        mcp.tool(lambda: "", name=name, description="T.")
    wire, pages, params = serve(mcp, page_size=2), [], {}
    while params is not None:
        page = wire.request("tools/list", params).result
        pages.append("".join(tool["name"] for tool in page["tools"]))
        params = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
    assert pages == ["ab", "cd", "e"]
    assert wire.request("tools/list", {"cursor": "99"}).json["error"]["code"] == -32602


@pytest.mark.parametrize(
    ("public", "visible", "scope"),
    [(True, None, "public"), (True, bool, "private"), (False, None, "private")],
)
def test_only_a_list_that_anyone_may_have_is_publicly_cacheable(serve, public, visible, scope):
    mcp = MCP(public=public)
    mcp.token_loader(lambda token: type("User", (), {"id": 1}))
    mcp.tool(lambda: "", name="t", description="T.", visible=visible)
    assert serve(mcp).request("tools/list").result["cacheScope"] == scope


def test_header_parameters_must_agree_with_the_body(mcp, serve):
    @mcp.tool
    def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
        """Route."""
        return region

    wire: Wire = serve(mcp)
    params = {"name": "route", "arguments": {"region": "eu"}}
    assert wire.request("tools/call", params, {"Mcp-Param-Region": "eu"}).value == "eu"
    for header in ("us", None):
        assert wire.request("tools/call", params, {"Mcp-Param-Region": header}).status == 400
