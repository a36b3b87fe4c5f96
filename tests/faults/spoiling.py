"""Ways to make a sound request malformed."""

import copy
import io
import json
from urllib.parse import urlencode

from werkzeug.test import create_environ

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
HEADERS += ["Cookie", "Sec-Fetch-Site"]
ODD_HEADERS += [
    *("Basic ", "Basic !", "Basic Og==", "Basic /w==", "Basic ADoA", "Basic eA==", "Basic \xe9"),
    *("session=.", "multipart/form-data", "multipart/form-data; boundary=x", "[", "x:99999"),
    "application/x-www-form-urlencoded; charset=x",
]
# None is the address of a client's metadata, which the server would go and fetch.
ODD_VALUES += ["https://[", "https://", "http://localhost:x", "//x", "a\r\nb: c", "../..", "%2F"]
ODD_VALUES += [
    "http://[::1",
    "http://localhost:99999",
    "x://\u2100",
    "٣",
    "999999999",
    "AAA=",
    "-0",
]
METHODS = ["GET", "POST", "OPTIONS", "HEAD", "PUT"]


def spoil(value, chance):
    """Replace, drop or add one thing, somewhere inside a message."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    inner = [key for key in keys if isinstance(value[key], dict | list)]
    odd, roll = copy.deepcopy(chance.choice(ODD_VALUES)), chance.random()
    if inner and chance.random() < 0.75:
        (key,) = chance.choices(inner, [1 if key == "_meta" else 3 for key in inner])
        spoil(value[key], chance)
    elif keys and roll < 0.15:
        del value[chance.choice(keys)]
    elif keys and roll < 0.85:
        value[chance.choice(keys)] = odd
    elif isinstance(value, dict):
        value[chance.choice(["result", "error", "id", "_meta", "task", "é"])] = odd


def as_json(fields):
    return json.dumps(fields).encode()


def as_form(fields):
    """A list repeats its name."""
    return urlencode(fields, doseq=True, errors="surrogatepass").encode()


def spoiled(chance, method, url, headers, fields, encode):
    """The environ of a request with a fault in its fields, its bytes, a header or its method."""
    fields, way = copy.deepcopy(fields), chance.random()
    for _ in range(chance.randint(1, 2) if way < 0.7 else 0):
        spoil(fields, chance)
    sent = bytearray(encode(fields))
    if 0.7 <= way < 0.85:
        at = chance.randrange(len(sent) + 1)
        junk = chance.choice([chance.randbytes(3), b"[" * 50_000, b"", b"%ff", b"%"])
        sent[at : at + chance.choice([0, 1, 9999])] = junk
    body = b"" if method == "GET" else sent
    headers = headers | {"Content-Length": str(len(body))}
    if way >= 0.85:
        headers[chance.choice(HEADERS)] = chance.choice(ODD_HEADERS)
    origin, _, path = url.partition("localhost")
    environ = create_environ(
        path, f"{origin}localhost", method=chance.choice([method] * 45 + METHODS)
    )
    if method == "GET":
        environ["QUERY_STRING"] = sent.decode("latin-1")
    for name, value in headers.items():
        key = name.upper().replace("-", "_")
        key = key if key.startswith("CONTENT_") else f"HTTP_{key}"
        environ.pop(key, None) if value is None else environ.update({key: value})
    return environ | {"wsgi.input": io.BytesIO(body)}


def spoiled_message(chance, url, wire, method, params):
    message, routing = wire.message(method, params)
    if method.startswith("notifications/"):
        del message["id"]
    headers = wire.headers | routing | {"Mcp-Session-Id": "s"}
    return spoiled(chance, "POST", url, headers, {"jsonrpc": "2.0", **message}, as_json)
