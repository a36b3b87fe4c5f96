"""Generates malformed requests and sends them at an adapter, under a cap on memory.

Run as `python -m tests.faults.malformed ADAPTER COUNT`, so that the cap binds nothing else.
"""

import copy
import faulthandler
import io
import json
import logging
import random
import resource
import sys
from collections import Counter

from flask import Flask
from pydantic import BaseModel
from werkzeug.test import create_environ, run_wsgi_app

from flask_mcp import MCP, Context
from flask_mcp.wsgi import MCPMiddleware
from tests.support.users import load_user
from tests.support.wire import ERAS, Wire, strict_json

MEMORY_CAP = 512 * 1024**2
ODD_VALUES = [
    *(None, True, 0, -1, 2**70, 1.5, 1e308, "", "x", "\0", "é😀", "\ud800", "%s {0} '", "a" * 5000),
    *(
        [],
        [[]],
        [None] * 2000,
        {},
        {"": {}},
        "[",
        '{"a": 1}',
        "1e999",
        "9" * 5000,
        "²",
        "x://" + "/" * 3000,
    ),
    *(
        json.loads("[" * 150 + "]" * 150),
        "[" * 190 + "]" * 190,
        "tools/call",
        "2026-07-28",
        "streamed",
    ),
]
ODD_HEADERS = [
    None,
    "",
    " ",
    "x",
    "*/*;q=x",
    ";;,",
    "\xe9\xff",
    "a" * 9000,
    "=?base64?!?=",
    "Bearer ",
    "-1",
    "\xb2",
    "9" * 30,
]
HEADERS = [
    "Accept",
    "Content-Type",
    "Content-Length",
    "Authorization",
    "Origin",
    "Host",
    "X-Session-Id",
    "Mcp-Session-Id",
]
HEADERS += [
    "MCP-Protocol-Version",
    "Mcp-Method",
    "Mcp-Name",
    "Transfer-Encoding",
    "Access-Control-Request-Headers",
]
ARGUMENTS = {"n": 1, "tags": ["a"], "tree": {"size": 1.5, "children": [{"size": 2}]}}
SOUND = [
    ("tools/call", {"name": "plain", "arguments": ARGUMENTS}),
    ("tools/call", {"name": "streamed", "arguments": ARGUMENTS}),
    ("tools/call", {"name": "raw", "arguments": {"n": 1, "tags": ["a"]}}),
    (
        "tools/call",
        {"name": "asks", "requestState": "v1.AAAA", "inputResponses": {"k": {"action": "accept"}}},
    ),
    (
        "tools/call",
        {"name": "asks", "inputResponses": {"k": {"action": "accept", "content": {"a": 1}}}},
    ),
    ("tools/list", {"cursor": "0"}),
    ("resources/read", {"uri": "x://1"}),
    ("resources/subscribe", {"uri": "x://1"}),
    ("prompts/get", {"name": "greet", "arguments": {"who": "a"}}),
    (
        "completion/complete",
        {
            "ref": {"type": "ref/prompt", "name": "greet"},
            "argument": {"name": "who", "value": ""},
            "context": {"arguments": {}},
        },
    ),
    (
        "initialize",
        {
            "protocolVersion": ERAS[1],
            "capabilities": {"sampling": {}},
            "clientInfo": {"name": "a", "version": "1"},
        },
    ),
    ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["x://1"]}}),
    ("notifications/cancelled", {"requestId": 1}),
    ("logging/setLevel", {"level": "info"}),
]


class Tree(BaseModel):
    size: float
    children: list["Tree"] = []


def target(adapter):
    mcp = MCP(subscriptions=True)
    mcp.token_loader(load_user)

    @mcp.tool
    @mcp.tool(name="streamed", stream=True)
    def plain(ctx: Context, n: int, tags: list[str], tree: Tree | None = None):
        """Echo."""
        ctx.progress(1)
        return {"n": n, "tags": tags, "tree": tree}

    @mcp.tool
    def asks(ctx: Context):
        """Ask."""
        return ctx.elicit("Well?", {"type": "object", "properties": {}}, "k", upfront=True)

    @mcp.prompt
    @mcp.resource("x://{who}")
    def greet(who: str):
        """Greet."""
        return who

    @mcp.completion
    def complete(value: str, arguments: dict[str, str]):
        return [value]

    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "tags": {"type": "array"}}}
    mcp.tool(lambda **arguments: arguments, name="raw", description="Echo.", input=schema)
    config = {"SECRET_KEY": "a key", "MCP_AUTHORIZATION_SERVERS": "https://login.example"}
    if adapter == "middleware":
        return MCPMiddleware(Flask("old"), mcp, config)
    app = Flask("x")
    app.config.update(config)
    mcp.init_app(app)
    return app


def spoil(value, chance):
    """Replace, drop or add one thing, somewhere inside a message."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    inner = [value[key] for key in keys if isinstance(value[key], dict | list)]
    odd, roll = copy.deepcopy(chance.choice(ODD_VALUES)), chance.random()
    if inner and chance.random() < 0.75:
        spoil(chance.choice(inner), chance)
    elif keys and roll < 0.15:
        del value[chance.choice(keys)]
    elif keys and roll < 0.85:
        value[chance.choice(keys)] = odd
    elif isinstance(value, dict):
        value[chance.choice(["result", "error", "id", "_meta", "task", "é"])] = odd


def request(chance):
    wire = Wire(None, chance.choice(ERAS))
    message, routing = wire.message(*chance.choice(SOUND))
    message = copy.deepcopy({"jsonrpc": "2.0", **message})
    headers, way = wire.headers | routing | {"Mcp-Session-Id": "s"}, chance.random()
    if message["method"].startswith("notifications/"):
        del message["id"]
    for _ in range(chance.randint(1, 2) if way < 0.7 else 0):
        spoil(message, chance)
    body = bytearray(json.dumps(message).encode())
    if 0.7 <= way < 0.85:
        at = chance.randrange(len(body))
        body[at : at + chance.choice([0, 1, 9999])] = chance.choice(
            [chance.randbytes(3), b"[" * 50_000, b""]
        )
    headers["Content-Length"] = str(len(body))
    if way >= 0.85:
        headers[chance.choice(HEADERS)] = chance.choice(ODD_HEADERS)
    environ = create_environ(
        "/mcp", method=chance.choice(["POST"] * 40 + ["GET", "OPTIONS", "HEAD", "PUT"])
    )
    for name, value in headers.items():
        key = name.upper().replace("-", "_")
        key = key if key.startswith("CONTENT_") else f"HTTP_{key}"
        environ.pop(key, None) if value is None else environ.update({key: value})
    return environ | {"wsgi.input": io.BytesIO(body)}


class Complaints(logging.Handler):
    """An error in the log is a fault of ours, even if the reply hides it."""

    def emit(self, record):
        if record.exc_info or "Traceback" in record.getMessage():
            tracebacks.append(self.format(record))


def main(adapter, count):
    app, chance, statuses = target(adapter), random.Random(adapter), Counter()
    logging.root.addHandler(Complaints(logging.WARNING))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    for _ in range(count):
        faulthandler.dump_traceback_later(30, exit=True)
        environ = request(chance)
        chunks, status, headers = run_wsgi_app(app, environ, buffered=True)
        body, sent = b"".join(chunks), environ["wsgi.input"].getvalue()[:600]
        assert not status.startswith("500") and b"Traceback" not in body, (sent, status, body)
        assert not tracebacks, (sent, tracebacks)
        if status.startswith("400") and environ.get("HTTP_HOST") != "localhost":
            continue  # Flask refuses a malformed Host itself, before it routes the request.
        if body and headers["Content-Type"] != "text/event-stream":
            assert body[:1] == b"{" and strict_json(body)["jsonrpc"] == "2.0", (sent, body)
        statuses[status[:3]] += 1
    print(json.dumps(statuses))


tracebacks = []
if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
