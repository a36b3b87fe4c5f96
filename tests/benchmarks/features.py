"""Each feature's cost, at its usual size and at ten times that, in units of the tiny call."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from flask import Flask

from flask_mcp import MCP, User
from tests.benchmarks.load import CLIENT_CORE, GUNICORN, PINNED, Load, pin_postgres, print_table
from tests.support.processes import environment, gunicorn
from tests.support.wire import MODERN, Wire
from tests.support.workbench import workbench_database

ROUNDS = int(os.environ.get("ROUNDS", 9))
ROW = {"id": 1, "name": "item", "price": 1.5, "in_stock": True}


def call(name, /, at="mcp", fails=False, **arguments):
    return (
        at,
        "tools/call",
        {"name": name, "arguments": arguments},
        lambda a: a.result["isError"] == fails,
    )


def read(size):
    return (
        "mcp",
        "resources/read",
        {"uri": f"rows://{size}"},
        lambda answer: answer.result["contents"],
    )


def listing(size):
    return f"list{size}", "tools/list", {}, lambda answer: len(answer.result["tools"]) == size


def sized(request, sizes=(100, 1000)):
    return [request(size) for size in sizes]


FEATURES = {
    "tiny call, with auth": [call("add", a=1, b=2)],
    "through the WSGI middleware": [call("add", "middleware", a=1, b=2)],
    "arguments of 100 rows": sized(lambda n: call("count", rows=[ROW] * n)),
    "the same, with a quirk to mend": sized(
        lambda n: call("count", rows=[ROW] * n, toolCallId="1")
    ),
    "untyped result of 1,000 rows": sized(lambda n: call("untyped", size=n), (1000, 10_000)),
    "typed result of 1,000 rows": sized(lambda n: call("typed", size=n), (1000, 10_000)),
    "the same, with aliases": sized(lambda n: call("aliased", size=n), (1000, 10_000)),
    "the same, with a secret to redact": sized(lambda n: call("kit__leak", size=n), (1000, 10_000)),
    "`ToolError`": [call("fail", fails=True, expected=True)],
    "invalid arguments": [call("add", fails=True, a="x")],
    "exception, with its traceback logged": [call("fail", fails=True, expected=False)],
    "async tool": [call("later")],
    "stream of 10 events": sized(lambda n: call("streamed", size=n), (10, 100)),
    "per-user list of 100 tools": sized(listing),
    "resource of 100 rows": sized(read),
    "exposed view of 100 rows": sized(lambda n: call("view", size=n)),
    "one INSERT": [call("insert", key="FRESH-KEY")],
    "the same, keyed": [call("keyed", key="FRESH-KEY")],
    "the same, through a session": [call("insert", "session", key="FRESH-KEY")],
}


def over_http(server):
    loads = {
        name: [
            Load(f"{server.base}/{at}", MODERN, *request, token="token-of-ann")
            for at, *request in requests
        ]
        for name, requests in FEATURES.items()
    }
    rounds = [
        {name: [load.per_second(1) for load in each] for name, each in loads.items()}
        for _ in range(ROUNDS)
    ]
    tiny = median(each["tiny call, with auth"][0] for each in rounds)

    def cells(name):
        rates = [median(each[name][size] for each in rounds) for size in range(len(loads[name]))]
        return [name, f"{rates[0]:,.0f}", *(f"{tiny / rate:.1f}" for rate in rates), ""][:4]

    print_table(
        ["Feature", "Requests a second", "Cost", "Cost at 10x the size"], map(cells, FEATURES)
    )


def seconds(work, times):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return median(once() for _ in range(times))


def python(*arguments):
    return lambda: subprocess.run(
        [sys.executable, *arguments],
        env=environment(),
        check=True,
        capture_output=True,
        cwd=tempfile.gettempdir(),
    )


def in_process():
    mcp = MCP(app := Flask("x"), logger=logging.getLogger("quiet"))
    mcp.tool(lambda: "ok", name="t", description="T.")
    client = mcp.test_client(app, User(1))
    print(f"\ntest client: {seconds(lambda: client.call('t'), 2000) * 1e6:.0f} µs a call")
    timed = {
        "import flask, mcp": python("-c", "import flask, mcp"),
        "import flask_mcp": python("-c", "import flask_mcp"),
        "flask mcp call": python(
            *["-m", "flask", "--app", "notes", "mcp", "call", "find_notes", "--user", "1"]
        ),
    }
    for name, work in timed.items():
        print(f"{name}: {seconds(work, 7):.2f} s")


def main(cluster):
    pin_postgres(cluster)
    url, beside = workbench_database(cluster).url, ("taskset", "-c", str(CLIENT_CORE))
    with (
        gunicorn("tests.benchmarks.upstream:app", GUNICORN, beside) as api,
        gunicorn(
            "tests.benchmarks.showroom:with_lists_and_a_session()",
            GUNICORN,
            PINNED,
            DATABASE_URL=url,
            UPSTREAM=api.base,
        ) as server,
    ):
        over_http(server)
        print()
        for size, times in ((100, 300), (1_000_000, 30)):
            ratio = Wire(server.url).call("race", path=f"/{size}", times=times).value["ratio"]
            print(f"ctx.fetch of {size:,} bytes: {ratio:.2f}x a pooled httpx2 client")
    in_process()
