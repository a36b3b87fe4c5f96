"""A request's way through the Flask app, which a later attempt or a probe takes again."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any, TypeVar

from flask import Flask, Response
from werkzeug.wrappers import Request

from flask_mcp.adapters import compat
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.services.host import Errand
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.replies import Refusal

T = TypeVar("T")

REPEAT = "flask_mcp.repeat"
"""The environ key of a repeated request's `Repeat`. No HTTP header can set it."""


@dataclass
class Repeat:
    """What a repeated request does in place of the endpoint's view, and what came of it."""

    exchange: Exchange
    work: Callable[[], Any]
    has_run: bool = False
    value: Any = None
    error: BaseException | None = None

    def run(self) -> Response:
        self.has_run = True
        try:
            self.value = self.work()
        except BaseException as error:  # It is for our caller, not for the app's error handlers.
            self.error = error
        return Response(status=204)


@dataclass
class ErrandRequest:
    """A request that is made up for an errand. It stands where an admitted exchange would."""

    errand: Errand
    requester: Any = None

    def run(self) -> Response:
        self.errand.work(self.requester)
        return Response(status=204)


def run_errand(app: Flask, errand: Errand) -> None:
    params = {"name": errand.tool, "arguments": errand.request["arguments"]}
    body = encode({"jsonrpc": "2.0", "id": errand.id, "method": "tools/call", "params": params})
    environ = errand.request["http"] | {
        "REQUEST_METHOD": "POST",
        "CONTENT_TYPE": "application/json",
        "CONTENT_LENGTH": str(len(body)),
        "wsgi.input": BytesIO(body),
        "wsgi.errors": sys.stderr,
        REPEAT: ErrandRequest(errand),
    }
    with compat.fresh_request(app, environ) as context:
        compat.full_dispatch(app, context).close()


class FlaskPassage:
    """Ends a stream's request early, or runs work in a fresh copy of it."""

    end_request: Callable[[], object] | None = None
    """Set while a stream keeps its request."""

    def __init__(self, app: Flask) -> None:
        self._app = app

    def end(self) -> None:
        end, self.end_request = self.end_request, None
        if end is not None:
            end()

    def again(self, exchange: Exchange, work: Callable[[], T]) -> T:
        app, repeat = self._app, Repeat(exchange, work)
        environ = _copy_of(exchange.request) | {REPEAT: repeat}
        with compat.fresh_request(app, environ) as context:
            compat.full_dispatch(app, context).close()
        if repeat.error is not None:
            try:
                raise repeat.error
            finally:
                repeat.error = None  # Its traceback holds this frame, which would be a cycle.
        if not repeat.has_run:
            raise Refusal(403, "The application refused this request.")
        value: T = repeat.value
        return value


def _copy_of(request: Request) -> dict[str, Any]:
    read = request.environ["wsgi.input"]
    body = read.getvalue() if isinstance(read, BytesIO) else b""
    return {**request.environ, "wsgi.input": BytesIO(body)}
