"""Whatever a tool returns is strict JSON that passes the tool's own schema."""

import asyncio
import base64
import dataclasses
import datetime as dt
import enum
import json
import threading
import uuid
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from flask import jsonify, make_response
from hypothesis import given
from hypothesis import strategies as st
from mcp_types import CallToolResult, ImageContent, TextContent
from psycopg2.extras import RealDictCursor
from pydantic import BaseModel, Field, PlainSerializer, TypeAdapter, computed_field
from typing_extensions import TypedDict
from werkzeug.serving import make_server

from flask_mcp import Context, ToolError, ToolResult
from flask_mcp.definitions.values.outputs import Output
from tests.support.strategies import json_values
from tests.support.wire import official_client, strict_json


class Item(BaseModel):
    name: str
    price: float = Field(ge=0)
    note: float | None = None


class Fancy(BaseModel):
    item_name: str = Field(serialization_alias="itemName")
    card: Annotated[str, PlainSerializer(lambda card: card[-4:], when_used="json")]
    price: float = 1
    extra: Any = None

    @computed_field
    def length(self) -> int:
        return len(self.item_name)


@dataclasses.dataclass
class Point:
    x: int


class Row(BaseModel):
    data: bytes
    amount: Decimal
    id: uuid.UUID
    took: dt.timedelta
    at: dt.datetime


@pytest.fixture
def driver():
    return "sqlite"


def conforms(value, schema):
    jsonschema.validate(
        value, schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
    )


@pytest.fixture
def give(mcp, serve):
    """Call a new tool that returns `value`, and hold the reply to the rules of every result."""
    wire, names = serve(mcp), map(str, range(10**6))

    def give(value, output=None):
        mcp.tool(lambda: value, name=(name := next(names)), description="Give.", output=output)
        answer = wire.call(name)
        if "structuredContent" in answer.result and not isinstance(value, ToolResult):
            assert strict_json(answer.text) == answer.result["structuredContent"]
        if output is not None and not answer.result["isError"]:
            conforms(answer.result["structuredContent"], wire.tools()[name]["outputSchema"])
        return answer

    return give


@pytest.mark.parametrize(
    ("value", "text", "is_structured"),
    [
        ("plain", "plain", False),
        ("", "", False),
        ([], "[]", False),
        (None, "null", False),
        ([1, 2], "[1,2]", False),
        ({"city": "東京"}, '{"city":"東京"}', True),
        ({"x": float("nan"), "y": [float("inf")]}, '{"x":null,"y":[null]}', True),
        (Point(1), '{"x":1}', True),
        (Item(name="a", price=1), '{"name":"a","price":1.0,"note":null}', True),
        (
            {"a": Fancy(item_name="a", card="12345678")},
            '{"a":{"itemName":"a","card":"5678","price":1.0,"extra":null,"length":1}}',
            True,
        ),
        ({"half": "a\ud800"}, '{"half":"a\ufffd"}', True),
    ],
    ids=ascii,
)
def test_untyped_results_are_one_text_block(give, era, value, text, is_structured):
    answer = give(value)
    assert (answer.text, "structuredContent" in answer.result) == (text, is_structured)


@pytest.mark.parametrize(
    ("output", "value", "expected"),
    [
        (Item, {"name": "a", "price": "2", "hash": "x"}, {"name": "a", "price": 2, "note": None}),
        (
            Item,
            SimpleNamespace(name="a", price=2, note=3, hash="x"),
            {"name": "a", "price": 2, "note": 3},
        ),
        (
            Item,
            Item(name="a\ud800"[:1], price=1, note=float("nan")),
            {"name": "a", "price": 1, "note": None},
        ),
        (list[int], [], {"result": []}),
        (Decimal, Decimal("0.00000000"), {"result": "0E-8"}),
        (Item | None, None, {"result": None}),
        (list[Point], [Point(1)], {"result": [{"x": 1}]}),
        (list[str], ["a\ud800"], {"result": ["a\ufffd"]}),
        (list[str | int], ["a\ud800"], {"result": ["a\ufffd"]}),
        (dict, {1: b"\xff"}, {"1": "/w=="}),
        (
            Fancy,
            Fancy(item_name="ab", card="12345678"),
            {"itemName": "ab", "card": "5678", "price": 1, "extra": None, "length": 2},
        ),
        ({"type": "array", "items": {"type": "integer"}}, [1], {"result": [1]}),
    ],
    ids=ascii,
)
def test_declared_outputs_are_objects_in_every_era(give, era, output, value, expected):
    assert give(value, output).value == expected


def changed(model, **fields):
    vars(model).update(fields)
    return model


@pytest.mark.parametrize(
    ("output", "value"),
    [
        (None, {"x": object()}),
        (None, {(1, 2): 3}),
        (Item, {"name": "a"}),
        (Item, "text"),
        (Item, {"name": "a", "price": float("inf")}),
        (Item, changed(Item(name="a", price=1), price=-1)),
        (Item, changed(Item(name="a", price=1), name=None)),
        (Fancy, Fancy(item_name="a", card="1", price=float("nan"))),
        (float, float("nan")),
        (Item, ToolResult(text="no structure")),
        ({"type": "object", "properties": {"day": {"format": "date"}}}, {"day": "soon"}),
    ],
    ids=lambda each: str(each).partition(" at 0x")[0],
)
def test_a_result_that_breaks_its_schema_is_an_error(give, output, value):
    assert give(value, output).error["code"] == "INTERNAL_ERROR"


def test_an_alias_reads_the_attribute_that_it_names(give):
    class Public(BaseModel):
        id: str = Field(validation_alias="slug")

    assert give(SimpleNamespace(id="private", slug="public"), Public).value == {"id": "public"}


def test_a_subclass_shows_only_the_declared_fields(give):
    class Private(Item):
        password: str

    assert "password" not in give(Private(name="a", price=1, password="x"), Item).value


def test_a_tool_may_word_its_own_reply(give, era):
    image = ImageContent(data="AA==", mime_type="image/png")
    link = {"type": "resource_link", "uri": "shop://a", "name": "a"}
    sound = {"type": "audio", "data": b"\0", "mimeType": "audio/wav"}
    result = give(ToolResult("See.", {"x": 1, "y": 2}, [image, link, sound]), Point).result
    assert [block["type"] for block in result["content"]] == [
        "text",
        "image",
        "resource_link",
        "audio",
    ]
    assert (result["structuredContent"], result["content"][3]["data"]) == ({"x": 1}, "AA==")
    assert give(ToolResult(structured=[1])).text == '{"result":[1]}'
    assert give(image).result["content"] == [
        {"type": "image", "data": "AA==", "mimeType": "image/png"}
    ]


IMAGE = ImageContent(data="AA==", mime_type="image/png")


@pytest.mark.parametrize(
    ("value", "blocks"),
    [
        (["See.", IMAGE], ["See.", "image"]),
        ((IMAGE, "See."), ["image", "See."]),
        ([{"type": "cat"}, IMAGE, Point(1), None], ['{"type":"cat"}', "image", '{"x":1}', "null"]),
        ([IMAGE, {"type": "text", "text": "See."}], ["image", "See."]),
        (ToolResult(content="See."), ["See."]),
        (ToolResult("See.", content=IMAGE), ["See.", "image"]),
        (CallToolResult(content=[TextContent(text="See."), IMAGE]), ["See.", "image"]),
    ],
)
def test_content_may_be_mixed_with_text_and_data(give, value, blocks):
    assert [each.get("text", each["type"]) for each in give(value).result["content"]] == blocks


def test_content_in_a_declared_list_is_still_content(mcp, serve):
    mcp.tool(lambda: ["See.", IMAGE], name="chart", description="Chart.", output=list)
    result = serve(mcp).call("chart").result
    assert [each["type"] for each in result["content"]] == ["text", "image"]
    assert result["structuredContent"] == {"result": ["See."]}


def sdk_failure():
    return CallToolResult(content=[TextContent(text="No stock.")], is_error=True)


@pytest.mark.parametrize(
    ("result", "code", "words"),
    [
        (sdk_failure, "TOOL_ERROR", "No stock."),
        (ToolError("No stock.", code="SOLD_OUT").to_result, "SOLD_OUT", "No stock."),
        (lambda: (jsonify(error="No stock."), 409), "CONFLICT", "No stock."),
        (lambda: make_response("No stock.", 404), "NOT_FOUND", "No stock."),
        (lambda: (jsonify(error="No stock."), "500 Oops"), "INTERNAL_ERROR", "internal"),
    ],
)
def test_a_returned_failure_is_an_error_and_is_rolled_back(mcp, serve, store, result, code, words):
    @mcp.tool(mutating=True)
    def buy(ctx: Context) -> CallToolResult:
        """Buy."""
        ctx.db.execute("INSERT INTO things VALUES ('tea')")
        return result()

    wire = serve(mcp, database_url=store.url)
    answer = wire.call("buy")
    assert answer.error["code"] == code and words in answer.text
    assert store("SELECT * FROM things") == [] and "outputSchema" not in wire.tools()["buy"]


@pytest.mark.parametrize(
    ("settings", "options", "fits"),
    [
        ({}, {}, True),
        ({"max_result_size": 1000}, {}, False),
        ({}, {"max_result_size": 1000}, False),
        ({"max_result_size": 1000}, {"max_result_size": 2000}, True),
    ],
)
def test_a_result_past_its_limit_fails_before_the_commit(
    mcp, serve, store, settings, options, fits
):
    @mcp.tool(mutating=True, **options)
    def export(ctx: Context):
        """Export."""
        ctx.db.execute("INSERT INTO things VALUES ('export')")
        return "x" * 1000

    answer = serve(mcp, database_url=store.url, **settings).call("export")
    assert (answer.result["isError"], len(store("SELECT * FROM things"))) == (not fits, fits)
    if not fits:
        assert (answer.error["code"], answer.error["retryable"]) == ("RESULT_TOO_LARGE", False)
        assert "Narrow the request" in answer.error["message"]


@pytest.mark.parametrize(
    ("stream", "text", "arrives"),
    [
        (True, "x" * 519_000, True),
        (True, "x" * 600_000, False),
        (True, "\u2028" * 100_000, False),
        (False, "x" * 600_000, True),
    ],
    ids=["just fits", "too large", "grows when escaped", "not streamed"],
)
def test_a_large_result_reaches_the_official_client_or_leaves_nothing(
    mcp, serve, store, era, stream, text, arrives
):
    @mcp.tool(mutating=True, stream=stream)
    def export(ctx: Context):
        """Export."""
        ctx.db.execute("INSERT INTO things VALUES ('export')")
        return {"text": text}

    async def call(url):
        async with official_client(url, era) as client:
            return await client.call_tool("export")

    with make_server(
        "127.0.0.1", 0, serve(mcp, database_url=store.url).app, threaded=True
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            result = asyncio.run(call(f"http://127.0.0.1:{server.port}/mcp"))
        finally:
            server.shutdown()
    assert len(store("SELECT * FROM things")) == arrives
    if arrives:
        assert result.structured_content == {"text": text}
    else:
        assert result.is_error and "RESULT_TOO_LARGE" in result.content[0].text


def test_a_client_that_takes_only_streams_has_their_limit_for_every_tool(mcp, serve):
    mcp.tool(lambda: "x" * 2**20, name="export", description="Export.")
    wire = serve(mcp)
    wire.headers["Accept"] = "text/event-stream"
    assert wire.call("export").error["code"] == "RESULT_TOO_LARGE"


@pytest.mark.parametrize("output", [None, Row])
def test_postgres_columns_keep_their_exact_values(mcp, serve, db, output):
    @mcp.tool(output=output)
    def row(ctx: Context):
        """A row."""
        with ctx.db.cursor(cursor_factory=RealDictCursor) as cursor:
            cursor.execute(
                r"""SELECT '\xfffefd'::bytea AS data, 12345678901234567890.10 AS amount,
                    gen_random_uuid() AS id,
                    interval '2 days 0.5 s' AS took, timestamp '2026-01-02 03:04' AS at"""
            )
            return cursor.fetchone()

    wire = serve(mcp, database_url=db.url)
    value = wire.call("row").value
    conforms(value, wire.tools()["row"].get("outputSchema", {}))
    assert base64.b64decode(value["data"], validate=True) == b"\xff\xfe\xfd"
    assert (value["amount"], value["took"]) == ("12345678901234567890.10", "P2DT0.5S")
    assert value["at"] == "2026-01-02T03:04:00" and uuid.UUID(value["id"])


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
def test_any_text_arrives_whole(mcp, serve, accept):
    @mcp.tool
    def echo(text: str) -> str:
        """Echo."""
        return text

    wire = serve(mcp)
    wire.headers["Accept"] = accept

    @given(st.text() | st.text('\r\n\x00\x85\u2028\u2029\\"data: 😀'))
    def check(text):
        assert wire.call("echo", text=text).value == text

    check()


class Size(enum.StrEnum):
    SMALL = "small"


class Mixed(TypedDict):
    count: Annotated[int, Field(ge=0)]
    ratio: float
    word: Annotated[str, Field(max_length=3)] | None
    kind: Literal["a", "b"]
    size: Size
    day: dt.date
    at: dt.datetime
    amount: Decimal
    raw: bytes
    points: list[Point]
    first_name: Annotated[str, Field(alias="firstName")]
    more: dict[str, Any]


ANYTHING = json_values | st.floats() | st.datetimes() | st.dates() | st.decimals() | st.binary()
MIXED = st.fixed_dictionaries(
    {
        "count": st.integers(0),
        "ratio": st.floats(allow_nan=False, allow_infinity=False) | st.integers(-9, 9),
        "word": st.none() | st.text(max_size=3),
        "kind": st.sampled_from("ab"),
        "size": st.sampled_from([Size.SMALL, "small"]),
        "day": st.dates(),
        "at": st.datetimes(timezones=st.none() | st.just(dt.UTC)),
        "amount": st.decimals(allow_nan=False, allow_infinity=False),
        "raw": st.binary(),
        "first_name": st.text(max_size=2),
        "points": st.lists(st.builds(Point, st.integers()), max_size=2),
        "more": st.dictionaries(st.text(max_size=3), json_values, max_size=2),
    }
)


class Invoice(BaseModel):
    """The kinds of field that most models have."""

    id: uuid.UUID
    number: int = Field(ge=1, description="As printed.")
    customer_name: str = Field(alias="customerName", max_length=80)
    paid: bool = False
    total: Decimal
    due: dt.date | None = None
    sent_at: dt.datetime
    size: Size
    status: Literal["open", "paid"] = "open"
    items: list[Item] = Field(default_factory=list)
    tags: dict[str, str] = {}


def test_a_plain_model_takes_the_fast_path(monkeypatch):
    """If a new pydantic fails this, teach `plain_types` the keys that its core schemas gained."""
    invoice = Invoice(
        id=uuid.uuid4(),
        number=1,
        customerName="Ann",
        total="1.10",
        sent_at="2026-01-02T03:04:00Z",
        size="small",
        items=[Item(name="tea", price=2)],
    )
    expected = invoice.model_dump(mode="json", by_alias=True)
    one, many = Output(Invoice), Output(list[Invoice])
    monkeypatch.setattr(TypeAdapter, "validate_python", lambda *_, **__: pytest.fail("Slow path"))
    assert json.loads(one.encode(invoice)) == expected
    assert json.loads(many.encode([invoice, dict(invoice)])) == {"result": [expected] * 2}


def test_the_fast_path_for_plain_types_agrees_with_pydantic():
    fast, slow = Output(Mixed), Output(Mixed)
    assert fast._plain is not None
    slow._plain = None

    def outcome(output, value):
        try:
            return json.loads(output.encode(value))
        except TypeError:
            return "refused"

    @given(
        MIXED, st.dictionaries(st.sampled_from(list(Mixed.__annotations__)), ANYTHING, max_size=1)
    )
    def check(value, spoiled):
        encoded = outcome(fast, value | spoiled)
        assert encoded == outcome(slow, value | spoiled)
        if encoded != "refused" or not spoiled:
            conforms(encoded, fast.schema)

    check()
