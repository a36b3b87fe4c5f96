"""Our replies as Flask responses, and the request context that must outlive a streaming view.

Flask runs teardown as soon as the view's response is handed over, before a stream has begun. So
the request context is pushed a second time, and popped when the tool has run. To leave nothing
pushed on the server's thread, the request runs in a `contextvars.Context` of its own.
"""

import weakref
from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from io import BytesIO
from itertools import chain, islice
from typing import Any, cast

from flask import Flask, Response
from werkzeug.datastructures import Headers as ResponseHeaders
from werkzeug.http import HTTP_STATUS_CODES
from werkzeug.wsgi import ClosingIterator

from flask_mcp import concurrency
from flask_mcp.adapters import compat
from flask_mcp.adapters.passage import FlaskPassage
from flask_mcp.transport import replies
from flask_mcp.transport.batches import Batch
from flask_mcp.transport.replies import Events, Headers, Reply, Whole

_PRIVATE_CONTEXT = "flask_mcp.context"
_OF_THE_BATCH = ("HTTP_ACCEPT_ENCODING", "HTTP_TRANSFER_ENCODING", "werkzeug.request")

StartResponse = Callable[..., Any]

_starts_late: ContextVar[bool] = ContextVar("flask_mcp.starts_late")


class Isolation:
    """Wraps `app.wsgi_app`, to give each request for an endpoint its own `contextvars.Context`."""

    def __init__(self, wsgi_app: Callable[..., Iterable[bytes]]) -> None:
        self.app = wsgi_app
        self._endings: tuple[str, ...] = ()

    def cover(self, path: str) -> None:
        # By its ending, as the path may have variables, and a middleware may strip a prefix.
        ending = path.rpartition(">")[2].rstrip("/").encode().decode("latin-1")
        self._endings += (ending, f"{ending}/")

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if not environ.get("PATH_INFO", "").endswith(self._endings):
            return self.app(environ, start_response)
        context = environ[_PRIVATE_CONTEXT] = copy_context()
        body = context.run(self.app, environ, start_response)
        return _started(body) if _starts_late in context else body

    def __getattr__(self, name: str) -> Any:
        return getattr(self.app, name)  # An app may still configure the middleware that we wrap.


class OurResponse(Response):
    """Marks a response as the endpoint's own."""


class _LazyResponse(OurResponse):
    """Becomes a real response only if a hook looks at it.

    Building and sending a werkzeug response would add a sixth to the time of a small call.
    """

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def __getattr__(self, name: str) -> Any:
        if "_reply" not in vars(self):
            raise AttributeError(name)
        self._fill_in()
        return getattr(self, name)

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if len(vars(self)) > 1 or environ["REQUEST_METHOD"] == "HEAD":
            if "_reply" in vars(self):
                self._fill_in()
            return super().__call__(environ, start_response)
        reply = self._reply
        start_response("200 OK", [*reply.headers, ("Content-Length", str(len(reply.body)))])
        return [reply.body]

    def _fill_in(self) -> None:
        reply, set_by_hooks = vars(self).pop("_reply"), vars(self).copy()
        super().__init__(reply.body, reply.status, list(reply.headers))
        vars(self).update(set_by_hooks)


class _StreamResponse(OurResponse):
    """Sends a call's events, and keeps its request pushed until the call has ended."""

    passage: FlaskPassage
    events: Events
    """Not the response's body, so that no `after_request` hook can compress or buffer it."""

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        chunks = _chunks(self.events, partial(_start, start_response, self.headers))
        if _PRIVATE_CONTEXT not in environ:  # Something called the app's insides directly.
            return list(chunks)
        context = compat.request_context()
        context.push()
        self.passage.end_request = partial(context.pop, None)
        self.call_on_close(self.passage.end)
        return _Stream(environ[_PRIVATE_CONTEXT], chunks, self.close)


class _BatchResponse(OurResponse):
    """Serves a batch's messages as it is sent, by which time the batch's own request has ended."""

    app: Flask
    batch: Batch

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        events = self.batch.answer(partial(self._serve, environ))
        chunks = _chunks(events, partial(_start, start_response, self.headers))
        return _Stream(environ.get(_PRIVATE_CONTEXT, copy_context()), chunks, self.close)

    def _serve(self, environ: dict[str, Any], body: bytes) -> Response:
        streams = ", text/event-stream" if self.batch.is_streamed else ""
        environ = {name: value for name, value in environ.items() if name not in _OF_THE_BATCH}
        environ["HTTP_ACCEPT"] = f"application/json{streams}"
        environ["CONTENT_LENGTH"], environ["wsgi.input"] = str(len(body)), BytesIO(body)
        context = environ[_PRIVATE_CONTEXT] = copy_context()
        # The class's own method, as the middleware on `app.wsgi_app` has seen this environ already.
        flask_alone: Any = partial(context.run, partial(type(self.app).wsgi_app, self.app))
        return cast(Response, Response.from_app(flask_alone, environ))


def to_response(
    app: Flask, reply: Reply | Events | Batch, headers: Headers, passage: Any = None
) -> Response:
    usual: Any = app.response_class
    if isinstance(reply, Batch):
        batch = _like(usual, _BatchResponse)(iter(()), 200, [*reply.headers, *headers])
        batch.app, batch.batch = app, reply
        return cast(Response, batch)
    if not isinstance(reply, Reply):
        stream = _like(usual, _StreamResponse)(iter(()), 200, [*replies.STREAM_HEADERS, *headers])
        stream.events, stream.passage = reply, passage
        return cast(Response, stream)
    if headers:
        reply.headers = (*reply.headers, *headers)
    if reply.status == 200 and usual is Response:
        return _LazyResponse(reply)
    response: Response = _like(usual, OurResponse)(reply.body, reply.status, list(reply.headers))
    if not reply.body:
        del response.headers["Content-Type"]
    return response


class _Stream:
    """The WSGI body. It ends the request when it runs out, is closed, or is abandoned."""

    def __init__(self, context: Context, chunks: Any, end_request: Callable[[], None]) -> None:
        _starts_late.set(True)
        self._context = context
        self._chunks = chunks
        self._end = partial(context.run, _end, chunks, end_request)
        # Ending may wait for the tool, which the garbage collector must not do.
        self._finalizer = weakref.finalize(self, concurrency.spawn, self._end)
        self._finalizer.atexit = False

    def __iter__(self) -> "_Stream":
        return self

    def __next__(self) -> bytes:
        try:
            chunk: bytes = self._context.run(next, self._chunks)
        except BaseException:
            self.close()
            raise
        return chunk

    def close(self) -> None:
        if self._finalizer.detach() is not None:
            self._end()


def _started(body: Iterable[bytes]) -> Iterable[bytes]:
    """Granian takes the status and headers before it asks for the first chunk, which sets them."""
    chunks = ClosingIterator(body)
    try:
        first = list(islice(chunks, 1))
    except BaseException:
        chunks.close()
        raise
    return ClosingIterator(chain(first, chunks), chunks.close)


def _end(chunks: Any, end_request: Callable[[], None]) -> None:
    try:
        chunks.close()
    finally:
        end_request()


def _chunks(events: Events, start: Callable[[Reply | None], None]) -> Iterable[bytes]:
    """The status waits for the first event, so that an early refusal is still an HTTP error."""
    has_started = False
    try:
        for event in events:
            is_alone = isinstance(event, Whole) or getattr(event, "status", 200) != 200
            if isinstance(event, Reply) and is_alone and not has_started:
                start(event)
                yield event.body
                return
            if not has_started:
                start(None)
                has_started = True
            yield replies.frame(event.body) if isinstance(event, Reply) else event
        if not has_started:
            start(None)
    finally:
        events.close()


def _start(start_response: StartResponse, headers: ResponseHeaders, refusal: Reply | None) -> None:
    del headers["Content-Length"], headers["Content-Encoding"]
    if refusal is not None:
        del headers["Content-Type"]
        headers.update(refusal.headers)
    status = refusal.status if refusal else 200
    start_response(f"{status} {HTTP_STATUS_CODES.get(status, 'Unknown')}", headers.to_wsgi_list())


@cache
def _like(usual: type, ours: Any) -> Any:
    """Flask turns any response that is not of the app's own class into one."""
    return ours if usual is Response else type("Response", (ours, usual), {})
