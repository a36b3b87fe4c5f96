"""Declaring tools, their input schemas, and the way of their arguments."""

import datetime
import enum
import json
import socket
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

from flask_mcp import MCP, Context


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Filter(BaseModel):
    title: str = Field("", description="Part of the title.")
    colour: Colour | None = None
    since: datetime.date | None = None


class Tree(BaseModel):
    size: int
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


@pytest.fixture
def wire(mcp, serve):
    @mcp.tool
    def search(
        ctx: Context,
        n: int | None,
        limit: int = 10,
        filter: Filter | None = None,
        ids: list[int] = [],  # noqa: B006
        json: str | list[str] = "",
        page: Annotated[int | None, Field(ge=1, description="Which page.")] = 1,
        action: str = "look",
    ):
        """Search things.

        Args:
            limit: At most
                this many.

        Never call it twice.
        """
        ids.append(0)
        return {
            "n": n,
            "limit": limit,
            "filter": filter,
            "ids": ids,
            "json": json,
            "page": page,
            "action": action,
        }

    return serve(mcp)


def test_the_schema_is_one_that_strict_clients_accept(wire):
    tool = wire.tools()["search"]
    schema = tool["inputSchema"]
    jsonschema.Draft202012Validator.check_schema(schema)
    assert tool["description"] == "Search things.\n\nNever call it twice."
    assert "required" not in schema and "ctx" not in schema["properties"]
    assert "$ref" not in json.dumps(schema) and "null" not in json.dumps(schema)
    fields = schema["properties"]
    assert fields["n"] == {"type": "integer"}
    assert fields["limit"] == {
        "type": "integer",
        "default": 10,
        "description": "At most this many.",
    }
    assert fields["page"] == {
        "type": "integer",
        "minimum": 1,
        "default": 1,
        "description": "Which page.",
    }
    assert fields["filter"]["properties"]["colour"] == {"type": "string", "enum": ["red", "blue"]}
    assert fields["filter"]["properties"]["title"]["description"] == "Part of the title."


@pytest.mark.parametrize(
    "docstring",
    [
        "Do it.\n\n:param n: How many.\n:type n: int\n",
        "Do it.\n\nParameters\n----------\nn : int\n    How many.\n",
        "Do it.\n\nArgs:\n    n (int): How many.\n",
    ],
)
def test_each_docstring_style_describes_parameters(mcp, serve, docstring):
    def do(n: int): ...

    do.__doc__ = docstring
    mcp.tool(do)
    tool = serve(mcp).tools()["do"]
    assert (tool["description"], tool["inputSchema"]["properties"]["n"]["description"]) == (
        "Do it.",
        "How many.",
    )


def test_only_recursive_models_keep_references(mcp, serve):
    @mcp.tool
    def grow(tree: Tree, pet: Annotated[Cat | Dog, Field(discriminator="kind")]) -> int:
        """Grow."""
        return tree.children[0].children[0].size

    wire = serve(mcp)
    schema = wire.tools()["grow"]["inputSchema"]
    arguments = {
        "tree": {"size": 1, "children": [{"size": 2, "children": [{"size": 3}]}]},
        "pet": {"kind": "cat"},
    }
    jsonschema.validate(arguments, schema)
    assert list(schema["$defs"]) == ["Tree"] and "#/$defs/Cat" not in json.dumps(schema)
    assert wire.call("grow", **arguments).value == {"result": 3}


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        ({}, {"n": None, "limit": 10, "ids": [0]}),
        ({"n": "200"}, {"n": 200}),
        ({"limit": None, "page": None}, {"limit": 10, "page": None}),
        ({"ids": "[1, 2]"}, {"ids": [1, 2, 0]}),
        ({"json": '["a"]', "n": "1"}, {"json": '["a"]'}),
        (
            {"filter": '{"colour": "red", "title": null}'},
            {"filter": {"title": "", "colour": "red", "since": None}},
        ),
        (
            {"toolCallId": "1", "sessionId": "2", "chatInput": "hi", "action": "go"},
            {"action": "go"},
        ),
    ],
)
def test_the_quirks_of_clients_are_mended(wire, sent, seen):
    for _ in range(2):  # The second call shows that defaults are not shared.
        assert seen.items() <= wire.call("search", **sent).value.items()


@pytest.mark.parametrize(
    ("sent", "field", "words"),
    [
        ({"limt": 5}, "limt", "Did you mean 'limit'?"),
        ({"filter": {"color": "red"}}, "filter.color", "Did you mean 'colour'?"),
        ({"filter": {"colour": "green"}}, "filter.colour", "'red' or 'blue'"),
        ({"limit": True}, "limit", "not a boolean"),
        ({"limit": 1.5}, "limit", "integer"),
        ({"page": 0}, "page", "greater than or equal to 1"),
        ({"ids": [1, "x"]}, "ids.1", "integer"),
        ({"ids": json.dumps(json.dumps([1]))}, "ids", "array"),
        ({"ctx": 1}, "ctx", "Unknown argument"),
    ],
)
def test_invalid_arguments_name_the_field(wire, sent, field, words):
    error = wire.call("search", **sent).error
    (problem,) = error["details"]["fields"]
    assert (error["code"], problem["field"]) == ("INVALID_PARAMS", field)
    assert words in problem["problem"] and field in error["message"]


def test_every_bad_field_is_named_and_null_is_refused_where_required(mcp, serve):
    @mcp.tool
    def move(x: int, y: int, speed: float = 1):
        """Move."""
        raise AssertionError("reached")

    fields = serve(mcp).call("move", x=None, speed="NaN", z=1).error["details"]["fields"]
    assert {each["field"] for each in fields} == {"x", "y", "z", "speed"}


def test_whatever_passes_the_published_schema_reaches_the_tool_unchanged(wire):
    schema = wire.tools()["search"]["inputSchema"]
    fields = {"n": st.integers(), "limit": st.integers(), "json": st.text() | st.lists(st.text())}

    @given(st.fixed_dictionaries({}, optional=fields), st.booleans())
    def check(arguments, with_extras):
        jsonschema.validate(arguments, schema)
        extras = {"toolCallId": "1"} if with_extras else {}
        assert arguments.items() <= wire.call("search", **arguments, **extras).value.items()

    check()


def test_a_model_as_input_is_passed_whole_or_as_keywords(mcp, serve):
    @mcp.tool(input=Filter)
    def whole(ctx: Context, wanted: Filter):
        """Whole."""
        return type(wanted.since).__name__

    @mcp.tool(input=Filter)
    def spread(title, colour, since):
        """Spread."""
        return f"{title} {colour.name} {since}"

    wire = serve(mcp)
    assert wire.tools()["whole"]["inputSchema"]["properties"].keys() == {"title", "colour", "since"}
    assert wire.call("whole", since="2026-01-02").value == "date"
    assert wire.call("spread", title="a", colour="red").value == "a RED None"


def test_a_raw_schema_is_published_as_given_and_enforced(mcp, serve):
    fields = {
        "n": {"type": "integer", "maximum": 5},
        "day": {"type": "string", "format": "date", "default": "2026-01-01"},
    }
    schema = {"type": "object", "properties": fields, "required": ["n"]}
    mcp.tool(lambda **arguments: arguments, name="raw", description="Raw.", input=schema)
    wire = serve(mcp)
    assert wire.tools()["raw"]["inputSchema"] == schema
    assert wire.call("raw", n="3", sessionId="x").value == {"n": 3, "day": "2026-01-01"}
    fields = wire.call("raw", n=6, day="soon", m=1).error["details"]["fields"]
    assert {each["field"] for each in fields} == {"n", "day", "m"}


READS = {"readOnlyHint": True, "destructiveHint": False, "openWorldHint": False}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, READS),
        ({"mutating": True}, {"readOnlyHint": False}),
        ({"annotations": {"openWorldHint": True}}, READS | {"openWorldHint": True}),
        ({"annotations": {"readOnlyHint": False}}, {"readOnlyHint": False}),
        ({"mutating": True, "annotations": ToolAnnotations(read_only_hint=True)}, READS),
        (
            {"mutating": True, "annotations": {"idempotent_hint": True}},
            {"readOnlyHint": False, "idempotentHint": True},
        ),
    ],
)
def test_annotations_are_derived_field_by_field(mcp, serve, options, expected):
    mcp.tool(lambda: "", name="t", description="T.", **options)
    assert serve(mcp).tools()["t"]["annotations"] == expected


def test_always_on_tools_come_first_and_outlast_the_cap(serve):
    for cap, expected in ((None, "cdab"), (3, "cda"), (1, "cd")):
        mcp = MCP(public=True, max_tools=cap)
        for name in "abcd":
            mcp.tool(lambda: "", name=name, description="T.", always_on=name in "cd")
        assert "".join(serve(mcp).tools()) == expected


def positional(a: int, /): ...
def starred(*items: int): ...
def keywords(**anything: Any): ...
def untyped(ctx): ...
def opaque(connection: socket.socket): ...
def opaque_result() -> socket.socket: ...
def unresolved(order: "Missing"): ...  # noqa: F821
def fine(a: int = 1): ...


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "fix"),
    [
        (fine, {"name": "orders.list"}, "name='orders_list'"),
        (fine, {"name": "x" * 65}, "1 to 64"),
        (fine, {"name": "a\n"}, "not a valid name"),
        (fine, {"name": "taken"}, "Pass name="),
        (fine, {"description": " "}, "Add a docstring"),
        (fine, {"mutates": True}, "mutating"),
        (fine, {"timeout": 0}, "above 0"),
        (fine, {"annotations": {"readonly": True}}, "readOnlyHint"),
        (fine, {"input": {"type": "object", "properties": {"a": {"type": "nope"}}}}, "JSON Schema"),
        (fine, {"input": {"type": "object", "properties": {"a": {}, "b": {}}}}, "Add a parameter"),
        (fine, {"rate_limit": "often"}, "30/minute"),
        (fine, {"mutating": True, "idempotency_key": "key"}, "key: str"),
        (fine, {"idempotency_key": "a"}, "mutating=True"),
        (positional, {}, "named parameter"),
        (starred, {}, "named parameter"),
        (keywords, {}, "input="),
        (untyped, {}, "ctx: Context"),
        (opaque, {}, "JSON form"),
        (opaque_result, {}, "output="),
        (unresolved, {}, "module level"),
        (generator, {}, "ctx.progress"),
    ],
)
def test_mistakes_fail_at_decoration_with_their_fix(mcp, function, options, fix):
    assert mcp.tool(fine, name="taken", description="T.") is fine
    with pytest.raises((TypeError, ValueError), match=fix):
        mcp.tool(**{"description": "T.", **options})(function)
