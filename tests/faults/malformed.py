"""Generates malformed requests and sends them at an app, under a cap on memory.

Run as `python -m tests.faults.malformed WHERE COUNT`, so that the cap binds nothing else. WHERE is
an adapter's name, or the URL of a database for a site with OAuth, tasks and exposed views.
"""

import faulthandler
import json
import logging
import random
import resource
import sys
from collections import Counter, defaultdict

from flask import Flask
from pydantic import BaseModel
from werkzeug.test import run_wsgi_app

from flask_mcp import MCP, Context
from flask_mcp.wsgi import MCPMiddleware
from tests.faults import visits
from tests.faults.spoiling import spoiled_message
from tests.faults.visits import ISSUER
from tests.support.oauth import CALLBACK
from tests.support.users import load_user
from tests.support.wire import ERAS, Wire, strict_json

MEMORY_CAP = 512 * 1024**2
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


def message(chance):
    wire = Wire(None, chance.choice(ERAS))
    return spoiled_message(chance, "http://localhost/mcp", wire, *chance.choice(SOUND))


class Complaints(logging.Handler):
    """An error in the log is a fault of ours, even if the reply hides it."""

    def emit(self, record):
        if record.exc_info or "Traceback" in record.getMessage():
            tracebacks.append(self.format(record))


def stay_at_home(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        tracebacks.append(f"{event} {arguments}")
        raise OSError("No request here may make the server reach out.")


def check(environ, status, headers, body):
    path = environ["PATH_INFO"]
    assert not status.startswith("500") and b"Traceback" not in body and not tracebacks
    assert b"INTERNAL_ERROR" not in body and b"Internal error" not in body
    if environ.get("HTTP_HOST") != "localhost":
        return  # Flask refuses a malformed Host itself, before it routes the request.
    assert headers.get("Location", "/login").startswith((f"{CALLBACK}?", "/login", ISSUER))
    if body and path == "/mcp" and headers["Content-Type"] != "text/event-stream":
        assert body[:1] == b"{" and strict_json(body)["jsonrpc"] == "2.0"
    elif body and path.endswith(("token", "revoke", "register")) and status[:3] != "405":
        assert ("error" in strict_json(body)) == status.startswith("4")


def main(where, count):
    """Prints how often each kind of request got each status."""
    statuses = defaultdict(Counter)
    app, kinds = visits.to_a_site(where) if ":" in where else (target(where), [message])
    logging.root.addHandler(Complaints(logging.WARNING))
    sys.addaudithook(stay_at_home)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    for number in range(count):
        chance = random.Random(f"{where.partition(':')[0]} {number}")
        faulthandler.dump_traceback_later(30, exit=True)
        environ = (kind := chance.choice(kinds))(chance)
        sent = environ["QUERY_STRING"][:600], environ["wsgi.input"].getvalue()[:600]
        chunks, status, headers = run_wsgi_app(app, environ, buffered=True)
        body = b"".join(chunks)
        try:
            check(environ, status, headers, body)
        except Exception as error:
            error.add_note(
                "\n".join([*tracebacks, repr((kind.__name__, sent, status, body[:600]))])
            )
            raise
        if environ.get("HTTP_HOST") == "localhost":  # The others got only part of the check.
            statuses[kind.__name__][status[:3]] += 1
    print(json.dumps(statuses))


tracebacks = []
if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
