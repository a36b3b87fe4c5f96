"""A sync client that calls a server in process, through the app and its hooks."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import mcp_types as types
from flask import Flask
from mcp_types.version import LATEST_MODERN_VERSION
from werkzeug.test import run_wsgi_app

from flask_mcp import sdk
from flask_mcp.adapters.host import environ_key
from flask_mcp.call.invocation import Outcome
from flask_mcp.call.requester import StandIns
from flask_mcp.definitions.catalog import Catalog
from flask_mcp.definitions.operations import Kind
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.transport.endpoint import STAND_INS
from flask_mcp.transport.exchange import ON_OUTCOME
from flask_mcp.transport.methods import listings
from flask_mcp.transport.methods.calls import REPLAYED

Json = dict[str, Any]
Answerer = Callable[[Json], Json]
"""Takes a request for input, with its `method` and `params`, and gives the client's result."""

_MAX_ROUNDS = 50
_LIST_METHODS = {"template": "resources/templates/list"}


@dataclass(frozen=True)
class CallResult:
    """What `TestClient.call` gives: the tool's result, or its error."""

    raw: Json
    """The result as it was on the wire."""
    notifications: list[Json]
    """The progress and log messages that came before the result."""
    exception: BaseException | None = None
    """What the tool raised, which the agent is not shown."""

    @property
    def text(self) -> str:
        """The result's text blocks, joined with newlines."""
        return "\n".join(block["text"] for block in self.raw["content"] if block["type"] == "text")

    @property
    def structured(self) -> Any:
        """The result's `structuredContent`, or `None` if it has none."""
        return self.raw.get("structuredContent")

    @property
    def is_error(self) -> bool:
        """Whether the call failed."""
        return bool(self.raw.get("isError"))

    @property
    def error(self) -> Json | None:
        """A failed call's `code`, `message`, `retryable` and any `details`. Otherwise `None`."""
        return decode(self.text) if self.is_error else None

    @property
    def is_replay(self) -> bool:
        """Whether this is the stored result of an earlier call with the same idempotency key."""
        return REPLAYED in self.raw.get("_meta", ())


class TestClient:
    """Calls a server in process. `MCP.test_client` makes one.

    A refused request, such as a 401 or an unknown tool, raises the SDK's `MCPError`.
    """

    __test__ = False

    def __init__(
        self,
        app: Flask,
        url: str,
        catalog: Catalog,
        stand_ins: StandIns,
        token: str | None,
        answer: Answerer | None,
    ) -> None:
        from flask.testing import EnvironBuilder  # It brings pdb along, which no worker needs.

        self._app = app
        self._catalog = catalog
        self._answer = answer
        headers = {"Accept": "application/json, text/event-stream"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        with closing(
            EnvironBuilder(app, _absolute(app, url), method="POST", headers=headers)
        ) as builder:
            self._environ = builder.get_environ() | {
                STAND_INS: stand_ins,
                "REMOTE_ADDR": "127.0.0.1",
            }
        can_answer: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
        self._meta = {
            types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            types.CLIENT_CAPABILITIES_META_KEY: can_answer if answer else {},
            types.LOG_LEVEL_META_KEY: "debug",
            "progressToken": 1,
        }

    def tools(self) -> list[Json]:
        """The tools that this user sees, each as the protocol lists it."""
        return self._list("tool")

    def resources(self) -> list[Json]:
        """The resources, then the templates."""
        return self._list("resource") + self._list("template")

    def prompts(self) -> list[Json]:
        """The prompts that this user sees, each as the protocol lists it."""
        return self._list("prompt")

    def call(self, name: str, /, **arguments: Any) -> CallResult:
        """Call a tool. If it fails, the result says so, and nothing is raised."""
        notifications: list[Json] = []
        outcomes: list[Outcome] = []
        params = {"name": name, "arguments": arguments}
        result = self._request("tools/call", params, notifications, outcomes.append)
        return CallResult(result, notifications, outcomes[-1].exception if outcomes else None)

    def read(self, uri: str) -> Json:
        """A resource's contents: its `text` or `blob`, and its `mimeType`."""
        return dict(self._request("resources/read", {"uri": uri}, [])["contents"][0])

    def prompt(self, name: str, /, **arguments: str) -> list[Json]:
        """A prompt's messages."""
        return list(
            self._request("prompts/get", {"name": name, "arguments": arguments}, [])["messages"]
        )

    def _list(self, kind: Kind) -> list[Json]:
        field, found = listings.FIELDS[kind], []
        params: Json = {}
        while True:
            try:
                page = self._request(_LIST_METHODS.get(kind, f"{field}/list"), params, [])
            except sdk.MCPError as error:
                if error.code == types.METHOD_NOT_FOUND:
                    return []
                raise
            found += page[field]
            if "nextCursor" not in page:
                return found
            params = {"cursor": page["nextCursor"]}

    def _request(
        self, method: str, params: Json, notifications: list[Json], on_outcome: Any = None
    ) -> Json:
        for _ in range(_MAX_ROUNDS):
            *events, reply = self._post(method, params, on_outcome)
            notifications += events
            if "error" in reply:
                raise sdk.MCPError(**reply["error"])
            result: Json = reply["result"]
            if result["resultType"] != "input_required" or self._answer is None:
                return result
            answers = {key: self._answer(each) for key, each in result["inputRequests"].items()}
            params = {**params, "inputResponses": answers, "requestState": result["requestState"]}
        raise RuntimeError(f"The call still asks for input after {_MAX_ROUNDS} rounds.")

    def _post(self, method: str, params: Json, on_outcome: Any) -> list[Json]:
        body = encode(
            {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": self._meta}}
        )
        environ = self._environ | {
            ON_OUTCOME: on_outcome,
            "wsgi.input": BytesIO(body),
            "CONTENT_LENGTH": str(len(body)),
            "CONTENT_TYPE": "application/json",
            "HTTP_MCP_PROTOCOL_VERSION": LATEST_MODERN_VERSION,
            "HTTP_MCP_METHOD": method,
            "HTTP_MCP_NAME": sdk.encode_header_value(params.get("name") or params.get("uri", "")),
        }
        if method == "tools/call":
            environ |= self._mirrored(params["name"], body)
        chunks, status, headers = run_wsgi_app(self._app, environ, buffered=True)
        answer, kind = b"".join(chunks), headers.get("Content-Type", "")
        if kind.startswith("text/event-stream"):
            return [decode(line[5:]) for line in answer.splitlines() if line.startswith(b"data:")]
        if b'"jsonrpc"' not in answer[:20]:
            raise RuntimeError(f"The app answered {status} in place of the MCP endpoint.")
        return [decode(answer)]

    def _mirrored(self, name: str, body: bytes) -> dict[str, str]:
        """The arguments that `x-mcp-header` wants in the headers too, as an environ has them."""
        tool = self._catalog.by_kind["tool"].get(name)
        if tool is None or not tool.has_header_parameters:
            return {}
        wanted = sdk.x_mcp_header_map(tool.arguments.schema)
        headers = sdk.mcp_param_headers(wanted, decode(body)["params"]["arguments"])
        return {environ_key(key): value for key, value in headers.items()}


def _absolute(app: Flask, url: str) -> str:
    """At a host that the app trusts, and over HTTPS, so that no hook redirects the request."""
    trusted = app.config.get("TRUSTED_HOSTS") or ["localhost"]
    host = app.config.get("SERVER_NAME") or next(iter(trusted)).lstrip(".")
    return url if "://" in url else f"https://{host}{url}"
