"""Rows and values of database drivers and other libraries, as results."""

import array
import collections
import datetime as dt
import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
import pandas as pd
import psycopg
import psycopg2
import pytest
import sqlalchemy as sa
from flask import jsonify
from flask.json.provider import DefaultJSONProvider
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup
from psycopg.rows import namedtuple_row
from psycopg2.extras import DictCursor, NamedTupleCursor
from pydantic import BaseModel, BeforeValidator, PlainSerializer
from pymysql.cursors import DictCursor as MySQLDictCursor
from typing_extensions import TypedDict

from flask_mcp.definitions.values.encoding import encode
from flask_mcp.definitions.values.outputs import Output
from tests.support.bench import lend


def sent(value, output=None):
    if output is None:
        return json.loads(encode(value))
    structured = json.loads(Output(output).encode(value))
    return structured.get("result", structured)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.int64(1), np.float32(0.5), np.longdouble(2), np.True_], [1, 0.5, 2.0, True]),
        ([np.float64("nan"), np.str_("a"), np.eye(2, dtype=int)], [None, "a", [[1, 0], [0, 1]]]),
        (
            [np.datetime64("2026-01-02", "ns"), np.datetime64("NaT", "ns")],
            ["2026-01-02T00:00:00", None],
        ),
        ([pd.NaT, pd.NA, pd.Timestamp("2026-01-02")], [None, None, "2026-01-02T00:00:00"]),
        ({None: 1, True: 2, 0.5: 3, np.int64(4): 4}, {"null": 1, "true": 2, "0.5": 3, "4": 4}),
        ([{"a": b"\xff"}.values(), range(2), array.array("i", [1])], [["/w=="], [0, 1], [1]]),
        ([collections.deque([np.int8(1)]), collections.ChainMap({"a": 1})], [[1], {"a": 1}]),
        (Markup("<b>"), "<b>"),
    ],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.parametrize("output", [None, dict[str, Any]])
def test_values_of_other_libraries_have_a_json_form(value, expected, output):
    assert sent({"it": value}, output) == {"it": expected}
    assert sent({"it": value, "slow": iter("\ud800")}) == {"it": expected, "slow": ["\ufffd"]}


@given(st.dictionaries(st.none() | st.booleans() | st.integers() | st.text("ab"), st.integers()))
def test_keys_are_written_as_the_standard_library_writes_them(value):
    assert sent(value) == json.loads(json.dumps(value))


class Visit(BaseModel):
    count: int
    at: dt.datetime | None


def test_the_records_of_a_data_frame_fit_a_model():
    frame = pd.DataFrame({"count": [1, 2], "at": [pd.Timestamp("2026-01-02"), pd.NaT]})
    expected = [{"count": 1, "at": "2026-01-02T00:00:00"}, {"count": 2, "at": None}]
    for records in (frame.to_dict("records"), frame.itertuples(index=False)):
        assert sent(records, list[Visit]) == expected


class Thing(BaseModel):
    """Read by its attributes, a row that has none would give nothing but these defaults."""

    id: int = 0
    name: str = ""


class ThingDict(TypedDict):
    id: int
    name: str


class Shelf(BaseModel):
    things: list[Thing]


@pytest.fixture(
    params=["sqlite3", "DictCursor", "NamedTupleCursor", "namedtuple_row", "Row", "RowMapping"]
)
def fetch(request, cluster):
    def with_sqlite(query):
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(query).fetchall()

    def with_sqlalchemy(query):
        engine = sa.create_engine("sqlite://", poolclass=sa.pool.NullPool)
        with engine.connect() as connection:
            result = connection.execute(sa.text(query))
            return (result if request.param == "Row" else result.mappings()).all()

    def with_postgres(query):
        url = request.getfixturevalue("db").url
        factory = DictCursor if request.param == "DictCursor" else NamedTupleCursor
        if request.param == "namedtuple_row":
            connection = psycopg.connect(url, row_factory=namedtuple_row)
        else:
            connection = psycopg2.connect(url, cursor_factory=factory)
        with closing(connection), connection.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetchall()

    ways = {"sqlite3": with_sqlite, "Row": with_sqlalchemy, "RowMapping": with_sqlalchemy}
    return ways.get(request.param, with_postgres)


def test_rows_fit_whatever_is_declared(fetch):
    rows, things = fetch("SELECT 1 AS id, 'tea' AS name"), [{"id": 1, "name": "tea"}]
    for output in (list[dict], list[Thing], list[ThingDict], list[Thing | None] | None):
        assert sent(rows, output) == things
    assert sent(iter(rows), list[Thing]) == things
    assert sent(rows, {"type": "array", "items": {"type": "object"}}) == things
    assert sent(rows[0], Thing) == things[0]
    assert sent([{"things": []}, {"things": rows}], list[Shelf])[1] == {"things": things}
    assert sent({"a": rows}, dict[str, list[Thing]]) == {"a": things}
    assert sent(rows) == ([[1, "tea"]] if isinstance(rows[0], list | tuple) else things)


@pytest.mark.parametrize("fetch", ["sqlite3", "DictCursor", "Row"], indirect=True)
def test_rows_still_fit_a_tuple(fetch):
    assert sent(fetch("SELECT 1 AS id, 2 AS id"), list[tuple[int, int]]) == [[1, 2]]


@pytest.mark.parametrize("fetch", ["sqlite3", "DictCursor", "Row", "RowMapping"], indirect=True)
@pytest.mark.parametrize("output", [None, list[dict], list[Thing]])
def test_a_repeated_column_is_never_lost(fetch, output):
    rows = fetch("SELECT 1 AS id, 2 AS id, 'tea' AS name")
    if output is None and isinstance(rows[0], list):
        assert sent(rows) == [[1, 2, "tea"]]
    else:
        with pytest.raises(TypeError, match="Rename one with AS"):
            sent(rows, output)


@pytest.mark.parametrize("fetch", ["sqlite3", "Row"], indirect=True)
def test_a_repeated_column_that_is_not_declared_does_no_harm(fetch):
    rows = fetch("SELECT 1 AS id, 'tea' AS name, 1 AS at, 2 AS at")
    assert sent(rows, list[Thing]) == [{"id": 1, "name": "tea"}]


POSTGRES = {
    "int4range(1, 5)": {"lower": 1, "upper": 5, "bounds": "[)", "empty": False},
    "daterange('2026-01-02', NULL)": {
        "lower": "2026-01-02",
        "upper": None,
        "bounds": "[)",
        "empty": False,
    },
    "'empty'::numrange": {"lower": None, "upper": None, "bounds": "()", "empty": True},
    "'10.0.0.1/8'::inet": "10.0.0.1/8",
    "'10.0.0.0/8'::cidr": "10.0.0.0/8",
    "'03:04+02'::timetz": "03:04:00+02:00",
    "interval '-1 day'": "-P1D",
    "'NaN'::numeric": "NaN",
    "'Infinity'::float8": None,
    r"ARRAY['\xff'::bytea]": ["/w=="],
    "'{\"a\": [1]}'::jsonb": {"a": [1]},
    "B'101'": "101",
}


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg"])
def test_each_postgres_type_is_encoded(db, driver):
    with lend(db.url, driver=driver) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(POSTGRES)}")
        assert sent(cursor) == [list(POSTGRES.values())]
        cursor.execute("SELECT int4multirange(int4range(1, 5))")
        ranges = [POSTGRES["int4range(1, 5)"]] if driver == "psycopg" else "{[1,5)}"
        assert sent(cursor.fetchone()) == [ranges]


@pytest.mark.slow
def test_each_mysql_type_is_encoded(mariadb):
    with lend(mariadb.new_database().url, driver="pymysql") as connection:
        cursor = connection.cursor(MySQLDictCursor)
        cursor.execute("CREATE TABLE t (a time, b bit(8), c decimal(20, 2), d year, e set('x'))")
        cursor.execute("INSERT INTO t VALUES ('-25:00', 255, 1234567890123456.78, 2026, 'x')")
        cursor.execute("SELECT * FROM t")
        assert sent(cursor.fetchall(), list[dict]) == [
            {"a": "-P1DT3600S", "b": "/w==", "c": "1234567890123456.78", "d": 2026, "e": "x"}
        ]


class Money:
    amount = Decimal("1.50")


class Provider(DefaultJSONProvider):
    @staticmethod
    def default(value):
        return (
            f"{value.amount} EUR"
            if isinstance(value, Money)
            else DefaultJSONProvider.default(value)
        )


class Priced(BaseModel):
    price: str


class Masked(BaseModel):
    price: Any
    card: Annotated[str, PlainSerializer(lambda card: "*", when_used="json")] = ""


class Converted(BaseModel):
    price: Annotated[Decimal, BeforeValidator(lambda money: money.amount)]


@pytest.mark.parametrize("output", [None, dict, Priced, Masked, Converted])
def test_what_the_apps_json_provider_takes_is_encoded(mcp, serve, output):
    mcp.tool(lambda: {"price": Money()}, name="price", description="Price.", output=output)
    mcp.tool(lambda: {"price": object()}, name="other", description="Other.", output=output)
    wire = serve(mcp)
    wire.app.json = Provider(wire.app)
    assert wire.call("price").value["price"] == ("1.50" if output is Converted else "1.50 EUR")
    assert wire.call("other").error["code"] == "INTERNAL_ERROR"


@pytest.mark.parametrize("output", [None, Thing])
@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: (it, 201), lambda it: (it, {"A": "b"})])
def test_a_tool_may_return_jsonify(mcp, serve, output, wrap):
    mcp.tool(lambda: wrap(jsonify(id=1, name="tea")), name="t", description="T.", output=output)
    assert serve(mcp).call("t").value == {"id": 1, "name": "tea"}
