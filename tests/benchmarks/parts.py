"""Where a call's time goes inside the WSGI app, beside django-mcpz's. No server is involved."""

import os
from collections import Counter
from contextlib import ExitStack, closing
from importlib import import_module
from io import BytesIO
from time import perf_counter
from unittest.mock import patch

from flask import Flask
from werkzeug.test import EnvironBuilder

from flask_mcp.call import pipeline
from flask_mcp.definitions.values.plain_types import Plain
from flask_mcp.definitions.values.results import ToolEncoder
from flask_mcp.transport.bridge.dispatcher import Dispatcher
from flask_mcp.transport.endpoint import Endpoint
from tests.benchmarks.against_peers import WORK
from tests.benchmarks.load import headers_and_body, print_table
from tests.support.wire import Wire

ROUNDS, CALLS = 30, 100
COLUMNS = ["tiny call, 2025 era", "tiny call, 2026 era", "a 1,000-row typed result"]
TIMED = {
    "admit": (Endpoint, "admit"),
    "kernel": (Dispatcher, "respond"),
    "pipeline": (pipeline, "run"),
    "encoder": (ToolEncoder, "__call__"),
    "check": (Plain, "copy"),
}
ROWS = {
    "Flask, with a view that does nothing": lambda t: t["empty"],
    "reading the request, and checking its headers": lambda t: t["admit"],
    "the SDK's check of the request, and our handler": lambda t: t["kernel"] - t["pipeline"],
    "the pipeline: context, arguments, the tool": lambda t: t["pipeline"] - t["encoder"],
    "checking the result against its type": lambda t: t["check"],
    "encoding it, as structure and as text": lambda t: t["encoder"] - t["check"],
    "the hook, routing and the envelope": lambda t: (
        t["ours"] - t["empty"] - t["admit"] - t["kernel"]
    ),
    "**Flask-MCP in all**": lambda t: t["ours"],
    "django-mcpz in all": lambda t: t["mcpz"],
}


def caller(app, era, method, params, is_right):
    headers, body = headers_and_body(Wire("http://x/mcp", era, None, {}), method, params)
    environ = EnvironBuilder("/mcp", method="POST", data=body, headers=headers).get_environ()

    def start_response(status, headers):
        assert status == "200 OK"

    def call():
        reply = app({**environ, "wsgi.input": BytesIO(body)}, start_response)
        with closing(reply) if hasattr(reply, "close") else ExitStack():
            assert b'"isError":true' not in b"".join(reply)[:100]

    return call


def timed(function, name, spent):
    def wrapper(*args):
        started = perf_counter()
        result = function(*args)
        spent[name] += perf_counter() - started
        return result

    return wrapper


def one_round(calls):
    """Totals come from calls with no timers inside them."""
    spent = Counter()
    for name, call in calls.items():
        call = timed(call, name, spent)
        for _ in range(CALLS):
            call()
    with ExitStack() as patches:
        for name, (owner, attribute) in TIMED.items():
            wrapper = timed(getattr(owner, attribute), name, spent)
            patches.enter_context(patch.object(owner, attribute, wrapper))
        for _ in range(CALLS):
            calls["ours"]()
    return spent


def microseconds(apps, work):
    calls = {name: caller(app, *WORK[work]) for name, app in apps.items()}
    rounds = [one_round(calls) for _ in range(ROUNDS)]
    return {name: min(each[name] for each in rounds) / CALLS * 1e6 for name in rounds[0]}


def main(cluster):
    with patch.dict(os.environ, DATABASE_URL=cluster.new_database().url):
        apps = {n: import_module(f"tests.benchmarks.peers.{n}").app for n in ("ours", "mcpz")}
    apps["empty"] = Flask("empty")
    apps["empty"].post("/mcp")(lambda: b"")
    columns = [microseconds(apps, work) for work in COLUMNS]
    rows = [[name, *(f"{part(each):.0f}" for each in columns)] for name, part in ROWS.items()]
    print_table(["Microseconds in", *COLUMNS], rows)
