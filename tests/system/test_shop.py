"""The shop example under `gunicorn -k gevent -w 2`, driven by the official clients."""

import asyncio
import json
import shutil

import httpx2
import pytest

from tests.support.processes import EXAMPLES, ROOT, flask, gunicorn, node
from tests.support.wire import Wire, official_client

NAMES = [f"customer{n}" for n in range(20)]
TOOLS = [
    "my_account",
    "list_products",
    "list_orders",
    "chart_orders",
    "place_order",
    "cancel_order",
]


@pytest.fixture(scope="module")
def shop(cluster):
    db = cluster.new_database()
    env = {"FLASK_MCP_DATABASE_URL": db.url, "FLASK_SECRET_KEY": "a key for tests"}
    flask("shop", "shop", "init", env=env, check=True)
    tokens = flask("shop", "shop", "add-user", *NAMES, env=env, check=True).stdout.split()
    # A busy client with 200 connections may be silent on one for more than gunicorn's two seconds.
    options = f"-c {EXAMPLES}/shop/gunicorn.conf.py --keep-alive 60"
    with gunicorn("shop:create_app()", options, **env) as server:
        server.db, server.tokens = db, tokens
        yield server


def state(shop):
    return shop.db("SELECT count(*), (SELECT stock FROM products WHERE sku = 'tea') FROM orders")[0]


def test_the_python_client_commits_and_rolls_back(shop, era):
    orders, stock = state(shop)

    async def drive():
        async with official_client(shop.url, era, shop.tokens[0]) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == TOOLS
            placed = await client.call_tool(
                "place_order", {"items": [{"sku": "tea", "quantity": 2}]}
            )
            assert placed.structured_content["total"] == "13.00"
            assert state(shop) == (orders + 1, stock - 2)
            failed = await client.call_tool(
                "place_order", {"items": [{"sku": "tea"}, {"sku": "kettle", "quantity": 9}]}
            )
            assert failed.is_error and json.loads(failed.content[0].text)["details"] == {
                "sku": "kettle"
            }
            assert state(shop) == (orders + 1, stock - 2)
            await client.call_tool("cancel_order", {"order_id": placed.structured_content["id"]})
            cancelled = await client.call_tool("list_orders", {"status": "cancelled"})
            assert (
                cancelled.structured_content["result"][0]["id"] == placed.structured_content["id"]
            )

    asyncio.run(drive())
    assert state(shop) == (orders + 1, stock)


def test_the_python_client_is_refused_a_wrong_token(shop, era):
    statuses = []

    class Watching(httpx2.Auth):
        def auth_flow(self, request):
            statuses.append((yield request).status_code)

    async def drive():
        async with official_client(shop.url, era, "wrong", Watching()) as client:
            await client.list_tools()

    with pytest.raises(ExceptionGroup):
        asyncio.run(drive())
    assert set(statuses) == {401}


def test_200_concurrent_calls_reach_their_own_users(shop, era):
    async def as_one(token):
        async with official_client(shop.url, era, token) as client:
            await everyone.wait()
            results = await asyncio.gather(*(client.call_tool("my_account") for _ in range(10)))
            return [result.structured_content["name"] for result in results]

    async def drive():
        return await asyncio.gather(*map(as_one, shop.tokens))

    everyone = asyncio.Barrier(len(NAMES))
    assert asyncio.run(drive()) == [[name] * 10 for name in NAMES]
    assert len(shop.workers()) == 2


def test_the_typescript_client(shop):
    orders, stock = state(shop)
    seen = json.loads(
        node(ROOT / "tests/clients/shop.cjs", shop.url, *shop.tokens, check=True).stdout
    )
    assert (seen["tools"], seen["refused"]) == (TOOLS, 401)
    assert seen["placed"]["structuredContent"]["total"] == "6.50"
    assert seen["failed"]["isError"] and "OUT_OF_STOCK" in seen["failed"]["content"][0]["text"]
    assert state(shop) == (orders + 1, stock - 1)
    assert [each["structuredContent"]["name"] for each in seen["accounts"]] == NAMES * 10


@pytest.fixture(scope="module")
def regular(shop):
    """The token of a customer with a history, beside another whose orders are not hers."""
    for name, ago, status, total in [
        (NAMES[-1], 0, "open", 40),
        (NAMES[-1], 0, "open", 10),
        (NAMES[-1], 2, "open", 25),
        (NAMES[-1], 2, "cancelled", 50),
        (NAMES[-1], 29, "open", 200),
        (NAMES[-1], 30, "open", 999),
        (NAMES[-2], 1, "open", 999),
    ]:
        shop.db(
            f"""INSERT INTO orders (user_id, placed_at, status, total)
            SELECT id, current_date - {ago}, '{status}', {total} FROM users WHERE name = '{name}'"""
        )
    return shop.tokens[-1]


def test_a_client_that_shows_no_pages_gets_the_charts_figures(shop, regular):
    days = json.loads(Wire(shop.url, token=regular).call("chart_orders", days=3).text)["days"]
    figures = [(day["orders"], float(day["spent"]), float(day["cancelled"])) for day in days]
    assert figures == [(1, 25, 50), (0, 0, 0), (2, 50, 0)]


@pytest.mark.slow
def test_the_chart_works_in_chromium_through_the_official_bridge(shop, regular, tmp_path):
    script = ROOT / "tests/clients/shop_chart.cjs"
    run = node(script, shutil.which("chromium"), shop.base, regular, tmp_path)
    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)
    assert (seen["errors"], seen["meta"]) == ([], {"ui": {"prefersBorder": True}})
    assert seen["refusedBy"] == "connect-src"
    # The plot is 180 pixels high. Its scale ends at 200 for the month, and at 80 for the week.
    assert seen["month"] == {
        "total": "275.00",
        "summary": "4 orders in 30 days",
        "bars": [[180], *[[]] * 26, [pytest.approx(22.5, abs=1), 45], [], [45]],
        "paper": "rgb(255, 255, 255)",
        "isCut": False,
    }
    assert seen["week"] == {
        "total": "75.00",
        "summary": "3 orders in 7 days",
        "bars": [*[[]] * 4, pytest.approx([56, 112], abs=1), [], pytest.approx([112], abs=1)],
        "paper": "rgb(25, 28, 27)",
        "isCut": False,
    }
