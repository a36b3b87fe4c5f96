"""Declaring tools, their input schemas, and the way of their arguments."""

import base64
import datetime
import enum
import json
import socket
import tracemalloc
from decimal import Decimal
from functools import partial, update_wrapper, wraps
from typing import Annotated, Any, Generic, Literal, NotRequired, TypedDict, TypeVar

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_types import ToolAnnotations
from pydantic import AfterValidator, Base64Bytes, BaseModel, Field

from flask_mcp import MCP, Context, ToolError
from flask_mcp.definitions.schemas import arguments as arguments_module
from flask_mcp.definitions.schemas.arguments import Arguments
from flask_mcp.definitions.schemas.numerals import decode_exactly
from flask_mcp.definitions.schemas.signatures import Injected, Signature
from flask_mcp.definitions.values.encoding import digest

T = TypeVar("T")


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


def weather(client, city: str, api_key: "Unknown", days: int = 1):  # noqa: F821
    """Tell the weather.

    Args:
        city: Where.
    """
    return f"{client} {city} {api_key}"


def decorated(function):
    @wraps(function)
    def weather(**keywords):
        return function(**keywords)

    return weather


@pytest.mark.parametrize(
    "wrap", [lambda bound: bound, lambda bound: update_wrapper(bound, weather), decorated, partial]
)
def test_what_partial_has_bound_is_hidden(mcp, serve, wrap):
    mcp.tool(wrap(partial(weather, "http", api_key="s3cret")))
    wire = serve(mcp)
    tool = wire.tools()["weather"]
    assert tool["description"] == "Tell the weather." and "s3cret" not in json.dumps(tool)
    assert list(tool["inputSchema"]["properties"]) == ["city", "days"]
    assert wire.call("weather", city="Oslo").value == "http Oslo s3cret"
    assert wire.call("weather", city="Oslo", api_key="mine").error["code"] == "INVALID_PARAMS"


def test_an_open_schema_cannot_replace_what_partial_has_bound(mcp, serve):
    bound = partial(lambda **keywords: keywords, tenant="acme")
    mcp.tool(bound, name="open", description="Open.", input={"type": "object"})
    wire = serve(mcp)
    assert wire.call("open", a=1).value == {"tenant": "acme", "a": 1}
    assert wire.call("open", tenant="other").error["code"] == "INVALID_PARAMS"
    schema = {"type": "object", "properties": {"tenant": {}}}
    with pytest.raises(TypeError, match="partial"):
        mcp.tool(bound, name="shown", description="Shown.", input=schema)


def test_a_subscripted_context_is_the_context():
    class Typed(Injected, Generic[T]): ...

    def tool(ctx: Typed[Cat] | None, n: int): ...

    assert (Signature(tool).context, list(Signature(tool).parameters)) == ("ctx", ["n"])


class Folder(TypedDict):
    """A folder."""

    name: Annotated[str, Field(min_length=1)]
    inside: NotRequired[list["Folder"]]


class Page(TypedDict, Generic[T], total=False):
    items: list[T]


def test_typed_dicts_and_quoted_names_work_at_any_depth(mcp, serve):
    @mcp.tool
    def page(folders: list["Folder"], pets: dict[str, "Cat"] | None = None) -> Page["Folder"]:
        """Page."""
        return {"items": folders}

    @mcp.tool(input=Folder, output=list["Folder"])
    def whole(name: Folder):
        """Whole."""
        return [name]

    wire, folder = serve(mcp), {"name": "a", "inside": [{"name": "b"}]}
    assert wire.call("page", folders=[folder]).value == {"items": [folder]}
    assert wire.call("whole", **folder).value == {"result": [folder]}
    assert "required" not in wire.tools()["page"]["outputSchema"]
    error = wire.call("page", folders=[{"name": "a", "inside": [{"name": ""}]}]).error
    assert error["details"]["fields"][0]["field"] == "folders.0.inside.0.name"


class Upload(BaseModel):
    data: bytes = Field(max_length=64)


def test_bytes_are_base64_both_ways(mcp, serve):
    @mcp.tool
    def copy(data: bytes = b"\xff", files: list[Upload] = []) -> list[Upload]:  # noqa: B006
        """Copy."""
        return [Upload(data=data), *files]

    wire = serve(mcp)
    tool, base64_text = wire.tools()["copy"], {"type": "string", "contentEncoding": "base64"}
    assert tool["inputSchema"]["properties"]["data"] == base64_text | {"default": "/w=="}
    (field,) = tool["outputSchema"]["properties"]["result"]["items"]["properties"].values()
    assert field == base64_text | {"maxLength": 88}
    assert "base64" in wire.call("copy", data="not base64!").error["message"]

    @given(st.binary(max_size=64), st.sampled_from([base64.urlsafe_b64encode, base64.encodebytes]))
    def check(data, other_form):
        sent = {"data": base64.b64encode(data).decode()}
        other = other_form(data).decode().rstrip("=")
        assert wire.call("copy", data=other, files=[sent]).value == {"result": [sent, sent]}

    check()


def test_a_type_that_is_base64_already_is_not_decoded_twice(mcp, serve):
    @mcp.tool
    def copy(data: Base64Bytes) -> Base64Bytes:
        """Copy."""
        assert data == b"\xff"
        return base64.b64encode(data)

    assert serve(mcp).call("copy", data="/w==").value == {"result": "/w=="}


class Fee(BaseModel):
    amount: Decimal


class Ratio(BaseModel):
    share: float


def pay(amount: Decimal, parts: list[Fee | Ratio] = [], rate: float = 0, note: Any = None):  # noqa: B006
    """Pay."""
    return {"amount": amount, "parts": parts, "types": [type(rate).__name__, type(note).__name__]}


def call_with_json(wire, name, arguments):
    message, headers = wire.message("tools/call", {"name": name, "arguments": "?"})
    body = json.dumps({"jsonrpc": "2.0", **message}).replace('"?"', arguments)
    return wire.send(body.encode(), headers)


@pytest.mark.parametrize("as_text", [str, json.dumps])
def test_a_decimal_keeps_every_digit_of_a_json_number(mcp, serve, era, as_text):
    mcp.tool(pay)
    parts = as_text('[{"amount": 1234567890123456.79}, {"share": 0.12345678901234567891}]')
    long = "0.10000000000000000001"
    arguments = (
        f'{{"amount": 1234567890123456.78, "parts": {parts}, "rate": {long}, "note": {long}}}'
    )
    assert call_with_json(serve(mcp), "pay", arguments).value == {
        "amount": "1234567890123456.78",
        "parts": [{"amount": "1234567890123456.79"}, {"share": 0.12345678901234568}],
        "types": ["float", "float"],
    }


def test_a_keyed_call_with_a_long_decimal_is_replayed(mcp, serve, tmp_path):
    @mcp.tool(mutating=True, idempotency_key="key")
    def charge(key: str, amount: Decimal):
        """Charge."""
        return str(amount)

    wire = serve(mcp, database_url=f"sqlite:///{tmp_path}/keys.db", upgrade=True)
    arguments = '{"key": "k", "amount": 1234567890123456.78}'
    first, second = (call_with_json(wire, "charge", arguments) for _ in range(2))
    assert first.value == second.value == "1234567890123456.78"
    assert second.result["_meta"]["flask-mcp/replayed"]


@given(st.from_regex(r"-?[1-9][0-9]{0,24}\.[0-9]{1,24}(e-?[0-9])?", fullmatch=True))
def test_any_decimal_is_exact_and_has_the_digest_of_its_float(number):
    arguments, text = Arguments(Signature(pay)), f'{{"amount": {number}}}'
    assert arguments.parse(decode_exactly(text))["amount"] == Decimal(number)
    assert digest(arguments.mended(decode_exactly(text))) == digest(json.loads(text))


class Line(BaseModel):
    sku: str
    count: int


class Basket(BaseModel):
    lines: list[Line]


def fill(lines: list[Line] = [], basket: Basket | None = None, named: dict[str, Line] = {}): ...  # noqa: B006


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("wrap", "declared"),
    [
        (lambda lines: {"lines": lines}, None),
        (lambda lines: {"lines": json.dumps(lines)}, None),
        (lambda lines: {"basket": {"lines": lines}}, None),
        (lambda lines: {"named": {str(i): line for i, line in enumerate(lines)}}, None),
        (lambda lines: {"lines": lines}, Basket.model_json_schema()),
    ],
)
@pytest.mark.parametrize("bad", [{}, {"sku": "a", "count": "x"}, {"skew": "a"}])
def test_refusing_a_long_list_takes_no_more_memory_than_accepting_one(wrap, declared, bad):
    arguments = Arguments(Signature(fill), declared)
    valid, invalid = (wrap([line] * 3000) for line in ({"sku": "a", "count": 1}, bad))

    def refuse():
        with pytest.raises(ToolError, match=r"\.0\b"):
            arguments.parse(invalid)

    refuse()
    assert peak_memory(refuse) < 1.2 * peak_memory(lambda: arguments.parse(valid))


def test_a_raw_schema_with_a_union_does_not_gather_the_errors_of_a_long_list():
    lines = {"anyOf": [{"type": "array", "items": Line.model_json_schema()}, {"type": "null"}]}
    arguments = Arguments(Signature(fill), {"type": "object", "properties": {"lines": lines}})
    with pytest.raises(ToolError, match="Send fewer items"):
        arguments.parse({"lines": [{}] * 10_000})
    with pytest.raises(ToolError, match="lines: "):
        arguments.parse({"lines": [{}] * 10})


def test_a_long_list_is_checked_no_further_than_its_first_bad_item():
    seen = []

    def tool(numbers: list[Annotated[int, AfterValidator(seen.append)]]): ...

    with pytest.raises(ToolError, match="numbers.1: "):
        Arguments(Signature(tool)).parse({"numbers": [0, "x", *range(1, 5000)]})
    assert set(seen) == {0}


@given(st.dictionaries(st.integers(0, 399), st.sampled_from(["text", "typo", "empty"]), max_size=3))
def test_a_long_list_is_mended_and_checked_to_its_end(changes):
    line = {"sku": "a", "count": 1}
    forms = {"text": json.dumps(line), "typo": line | {"cont": 1}, "empty": {}, None: line}
    arguments = {"lines": [forms[changes.get(i)] for i in range(400)]}
    parse = Arguments(Signature(fill)).parse
    if bad := {str(i) for i, change in changes.items() if change != "text"}:
        with pytest.raises(ToolError) as refusal:
            parse(arguments)
        named = {each["field"].split(".")[1] for each in refusal.value.details["fields"]}
        assert named and named <= bad
    else:
        assert parse(arguments)["lines"] == [Line(**line)] * 400


def test_every_bad_item_of_a_short_list_is_named(wire):
    fields = wire.call("search", ids=["x", 1, "y"]).error["details"]["fields"]
    assert [each["field"] for each in fields] == ["ids.0", "ids.2"]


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
        (fine, {"max_result_size": "1 MB"}, "number of bytes"),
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


def crowded(one: Filter | None = None, many: list[Filter] = (), trees: dict[str, Tree] = ()): ...


@pytest.mark.parametrize(
    ("around", "field"),
    [
        (lambda keys: keys, "k0"),
        (lambda keys: {"one": keys}, "one.k0"),
        (lambda keys: {"many": [{}, keys]}, "many.1.k0"),
        (lambda keys: {"trees": {"oak": {"size": 1, "children": [keys]}}}, "oak.children.0.k0"),
    ],
)
def test_a_crowd_of_unknown_keys_is_refused_without_an_error_for_each(around, field, monkeypatch):
    counts, paths_in = [], arguments_module._paths_in
    monkeypatch.setattr(
        arguments_module, "_paths_in", lambda e: counts.append(e.error_count()) or paths_in(e)
    )
    arguments = Arguments(Signature(crowded))
    for size in (3, 20_000):
        with pytest.raises(ToolError, match=f"{field}: Unknown argument"):
            arguments.parse(around({f"k{n}": 1 for n in range(size)}))
    assert len(counts) == 1 and counts[0] < 5


def test_a_mapping_may_have_any_number_of_keys():
    trees = {f"k{n}": {"size": n} for n in range(20_000)}
    assert len(Arguments(Signature(crowded)).parse({"trees": trees})["trees"]) == 20_000


def test_a_schema_that_is_changed_after_decoration_does_not_change_its_tool(mcp, serve):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    mcp.tool(lambda a=0: {"a": a}, name="t", description="T.", input=schema, output=schema)
    schema["properties"]["a"]["type"] = "string"
    assert serve(mcp).call("t", a=1).value == {"a": 1}
