"""Requests a second of each contestant, in interleaved rounds of one run."""

import os
from contextlib import ExitStack
from importlib.metadata import version
from statistics import median

from tests.benchmarks import chart
from tests.benchmarks.load import (
    GUNICORN,
    PINNED,
    Load,
    in_rounds,
    pin_postgres,
    print_table,
    rate_and_ratio,
    uvicorn,
)
from tests.support.processes import gunicorn
from tests.support.wire import HANDSHAKE, MODERN

US, BARE, IN_FULL = "Flask-MCP", "bare Flask view", "with auth and logs"
PEERS = ["FastMCP", "SDK", "django-mcpz", BARE]
TOKEN = "a-token-of-the-usual-length-0123456789"


def call(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


TINY = (*call("add", a=1, b=2), lambda answer: answer.value == {"result": 3})
WORK = {
    "tiny call, 2025 era": (HANDSHAKE, *TINY),
    "tiny call, 2026 era": (MODERN, *TINY),
    "one INSERT in a transaction, 2025 era": (
        HANDSHAKE,
        *call("insert", name="a"),
        lambda answer: "inserted" in answer.text,
    ),
    "a 1,000-row typed result": (
        HANDSHAKE,
        *call("rows"),
        lambda answer: len(answer.value["rows"]) == 1000,
    ),
    "the same, returned as a bare list": (
        HANDSHAKE,
        *call("row_list"),
        lambda answer: len(answer.value["result"]) == 1000,
    ),
    "`tools/list` of 100": (
        HANDSHAKE,
        "tools/list",
        {},
        lambda answer: len(answer.result["tools"]) == 100,
    ),
}


def contestants(url):
    def wsgi(module, **env):
        return gunicorn(
            f"tests.benchmarks.peers.{module}:app", GUNICORN, PINNED, DATABASE_URL=url, **env
        )

    def asgi(factory):
        return uvicorn(f"tests.benchmarks.peers.asgi:{factory}", DATABASE_URL=url)

    yield US, wsgi("ours")
    yield IN_FULL, wsgi("ours", IN_FULL="1")
    yield "FastMCP", asgi("fastmcp")
    yield "SDK", asgi("sdk")
    yield "django-mcpz", wsgi("mcpz")
    yield BARE, wsgi("bare")


def measure(db):
    with ExitStack() as running:
        servers = {name: running.enter_context(server) for name, server in contestants(db.url)}
        loads = {
            (work, name): Load(server.url, *request, token=TOKEN if name == IN_FULL else None)
            for work, request in WORK.items()
            for name, server in servers.items()
            if "tiny" in work or name not in (BARE, IN_FULL)
        }
        return in_rounds(loads)


def main(cluster):
    pin_postgres(cluster)
    db = cluster.new_database()
    db("CREATE TABLE items (id bigserial PRIMARY KEY, name text)")
    rates = measure(db)

    columns = [US, *PEERS, IN_FULL]
    print_table(
        ["Work", *columns],
        [[work, *(rate_and_ratio(rates, work, name, US) for name in columns)] for work in WORK],
    )
    print(
        "\n"
        + ", ".join(
            f"{n} {version(n)}" for n in ("fastmcp", "mcp", "django-mcpz", "flask", "gunicorn")
        )
    )
    if "CHART" in os.environ:
        medians = {
            work: {n: median(rates[work, n]) for n in columns[:-1] if (work, n) in rates}
            for work in WORK
        }
        chart.write(os.environ["CHART"], medians)
