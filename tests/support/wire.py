"""A plain MCP client that hides nothing, for a WSGI app or for a URL."""

import http.client
import json
from contextlib import asynccontextmanager
from itertools import count
from urllib.parse import urlsplit

import httpx2
from mcp import Client as OfficialClient
from mcp.client.streamable_http import streamable_http_client
from werkzeug.datastructures import Headers
from werkzeug.test import Client

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
ERAS = (MODERN, HANDSHAKE)
EVERYTHING = {"elicitation": {}, "sampling": {}, "roots": {}}


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


class Answer:
    """An HTTP response, read as far as it is asked to be."""

    def __init__(self, status, headers, chunks, close):
        self.status, self.headers, self.close = status, Headers(list(headers)), close
        self.is_stream = self.headers.get("Content-Type", "").startswith("text/event-stream")
        self.body, self.heartbeats, self.seen = b"", 0, []
        self._chunks = chunks
        self._messages = self._read()
        if not self.is_stream:
            self.body = b"".join(chunks)
            close()
            if len(self.body) < int(self.headers.get("Content-Length", 0)):
                raise http.client.IncompleteRead(self.body)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def next(self, heartbeats=False):
        """The next message, or `None` at the end. With `heartbeats`, one of those gives `{}`."""
        return next((each for each in self._messages if each or heartbeats), None)

    @property
    def messages(self):
        while self.next():
            pass
        return self.seen

    @property
    def json(self):
        return self.messages[-1] if self.is_stream else strict_json(self.body)

    @property
    def result(self):
        assert "result" in self.json, self.json
        return self.json["result"]

    @property
    def text(self):
        (block,) = self.result["content"]
        return block["text"]

    @property
    def value(self):
        """What a successful tool returned."""
        assert not self.result.get("isError"), self.text
        structured = self.result.get("structuredContent")
        return self.text if structured is None else structured

    @property
    def error(self):
        """The envelope of a failed tool."""
        assert self.result["isError"] and "structuredContent" not in self.result, self.result
        return strict_json(self.text)

    def _read(self):
        pending = b""
        for chunk in self._chunks:
            self.body += chunk
            *frames, pending = (pending + chunk).split(b"\n\n")
            for frame in frames:
                if frame.startswith(b":"):
                    self.heartbeats += 1
                    yield {}
                else:
                    _, data = frame.decode().splitlines()
                    self.seen.append(strict_json(data.removeprefix("data: ")))
                    yield self.seen[-1]
        self.close()


class Wire:
    def __init__(
        self, target, era=MODERN, token="token-of-ann", path="/mcp", capabilities=EVERYTHING
    ):
        self.target, self.era, self.path, self.capabilities = target, era, path, capabilities
        self.headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Authorization": token and f"Bearer {token}",
            "MCP-Protocol-Version": era,
        }
        self._ids = count(1)

    def as_user(self, name):
        return Wire(self.target, self.era, f"token-of-{name}", self.path, self.capabilities)

    def at(self, target):
        """The same client and session, at another worker."""
        other = Wire(target, self.era, None, self.path, self.capabilities)
        other.headers = self.headers
        return other

    def connect(self):
        if self.era != MODERN:
            client = {"name": "test", "version": "1"}
            params = {"protocolVersion": self.era, "capabilities": self.capabilities}
            answer = self.request("initialize", {**params, "clientInfo": client})
            self.headers["Mcp-Session-Id"] = answer.headers["Mcp-Session-Id"]
        return self

    def call(self, name, /, **arguments):
        return self.request("tools/call", {"name": name, "arguments": arguments})

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list").result["tools"]}

    def request(self, method, params=None, headers=(), meta=()):
        message, routing = self.message(method, params, meta)
        return self.send(message, routing | dict(headers))

    def message(self, method, params=None, meta=()):
        params, meta, routing = dict(params or {}), {"progressToken": "p", **dict(meta)}, {}
        if self.era == MODERN:
            meta["io.modelcontextprotocol/protocolVersion"] = MODERN
            meta["io.modelcontextprotocol/clientCapabilities"] = self.capabilities
            routing = {"Mcp-Method": method, "Mcp-Name": params.get("name") or params.get("uri")}
            routing["Mcp-Name"] = params.get("taskId", routing["Mcp-Name"])
        self.last_id = next(self._ids)
        return {"id": self.last_id, "method": method, "params": {**params, "_meta": meta}}, routing

    def send(self, body=b"", headers=(), method="POST", path=None):
        if isinstance(body, dict):
            body = json.dumps({"jsonrpc": "2.0", **body}).encode()
        headers = {k: v for k, v in (self.headers | dict(headers)).items() if v is not None}
        if isinstance(self.target, str):
            return self._over_http(method, path, headers, body)
        response = Client(self.target, use_cookies=False).open(
            path or self.path, method=method, headers=headers, data=body, multithread=True
        )
        return Answer(
            response.status_code, response.headers, response.iter_encoded(), response.close
        )

    def _over_http(self, method, path, headers, body):
        url = urlsplit(self.target)
        connection = http.client.HTTPConnection(url.netloc, timeout=60)

        def close():
            if response:
                response.close()
            connection.close()

        response = None
        try:
            connection.request(method, path or url.path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.getheaders(), iter(response.read1, b""), close)
        except BaseException:
            close()
            raise


@asynccontextmanager
async def official_client(url, era, token="token-of-ann", auth=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # On a busy machine, gunicorn may close an idle connection just as it is used again.
    fresh = httpx2.Limits(max_keepalive_connections=0)
    async with httpx2.AsyncClient(
        headers=headers, auth=auth, timeout=60, limits=fresh, trust_env=False
    ) as http:
        transport = streamable_http_client(url, http_client=http)
        async with OfficialClient(
            transport, mode="auto" if era == MODERN else "legacy", **options
        ) as client:
            assert client.protocol_version == era
            yield client
