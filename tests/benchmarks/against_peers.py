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
from tests.support.processes import granian, gunicorn
from tests.support.wire import HANDSHAKE, MODERN

US, BARE, IN_FULL = "Flask-MCP", "bare Flask view", "with auth and logs"
PEERS = ["FastMCP", "SDK", "django-mcpz", BARE]
ON_GRANIAN = "tiny call, 2026 era, all on Granian"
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


def on_granian(url):
    def start(app, options):
        options += " --log-level warning"
        return granian(f"tests.benchmarks.peers.{app}", options, PINNED, DATABASE_URL=url)

    wsgi, asgi = "--blocking-threads 4", "--interface asgi --factory --loop uvloop"
    yield US, start("ours:app", wsgi)
    yield "FastMCP", start("asgi:fastmcp", asgi)
    yield "SDK", start("asgi:sdk", asgi)
    yield "django-mcpz", start("mcpz:app", wsgi)
    yield BARE, start("bare:app", wsgi)


def measure(db):
    with ExitStack() as running:
        servers = {name: running.enter_context(server) for name, server in contestants(db.url)}
        loads = {
            (work, name): Load(server.url, *request, token=TOKEN if name == IN_FULL else None)
            for work, request in WORK.items()
            for name, server in servers.items()
            if "tiny" in work or name not in (BARE, IN_FULL)
        }
        for name, server in on_granian(db.url):
            url = running.enter_context(server).url
            loads[ON_GRANIAN, name] = Load(url, MODERN, *TINY)
        return in_rounds(loads)


def main(cluster):
    pin_postgres(cluster)
    db = cluster.new_database()
    db("CREATE TABLE items (id bigserial PRIMARY KEY, name text)")
    rates = measure(db)

    works, columns = [*WORK, ON_GRANIAN], [US, *PEERS, IN_FULL]
    print_table(
        ["Work", *columns],
        [[work, *(rate_and_ratio(rates, work, name, US) for name in columns)] for work in works],
    )
    print(
        "\n"
        + ", ".join(
            f"{n} {version(n)}"
            for n in ("fastmcp", "mcp", "django-mcpz", "flask", "gunicorn", "granian")
        )
    )
    if "CHART" in os.environ:
        medians = {
            work: {n: median(rates[work, n]) for n in columns[:-1] if (work, n) in rates}
            for work in works
        }
        chart.write(os.environ["CHART"], medians)
