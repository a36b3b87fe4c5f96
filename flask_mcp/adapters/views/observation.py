"""What an exposed view does on its way: where its body starts and ends, and what it has to say."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

from flask import Flask, before_render_template, g, message_flashed

from flask_mcp.adapters import compat
from flask_mcp.adapters.views import forms
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.services.deadline import Deadline

_active: ContextVar["Observation | None"] = ContextVar("flask_mcp.observation", default=None)


def prepare(app: Flask) -> None:
    """Once for each app. For any request but an exposed view's, all of this does nothing."""
    if getattr(app.dispatch_request, "func", None) is not _dispatch:
        app.dispatch_request = partial(_dispatch, app, app.dispatch_request)  # type: ignore[method-assign]
    message_flashed.connect(_note_flash, app)
    before_render_template.connect(_note_forms, app)


class Observation:
    request: Any = None
    has_run = False
    error: Exception | None = None
    """What the view raised, before the app's error handlers made a page of it."""

    def __init__(
        self, around_body: Callable[[], AbstractContextManager[Any]], deadline: Deadline, limit: int
    ) -> None:
        self.flashes: list[tuple[str, Any]] = []
        self.own_flashes = self.flashes
        """The view's, or all if a hook answered in its place. A hook's banner is no refusal."""
        self.failed_forms: list[Any] = []
        self._around_body = around_body
        self._deadline = deadline
        self._limit = limit

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def run_body(self, app: Flask, view: Callable[[], Any]) -> Any:
        self.has_run, earlier = True, len(self.flashes)
        self.failed_forms.clear()
        try:
            with self._around_body():
                response = app.make_response(view())
                self.read(response)  # A generator is part of the view.
                return response
        except Exception as error:
            self.error = error
            raise
        finally:
            self.own_flashes = self.flashes[earlier:]
            self.failed_forms += forms.failed_among(vars(g).values())

    def read(self, response: Any) -> bytes:
        if not response.is_sequence:
            body = bytearray()
            with (
                closing(response.response) if hasattr(response.response, "close") else nullcontext()
            ):
                for chunk in response.iter_encoded():
                    body += chunk
                    self._deadline.check()
                    if len(body) > self._limit:
                        raise _too_large(self._limit)
            response.response, response.direct_passthrough = [bytes(body)], False
        return b"".join(response.iter_encoded())


def _dispatch(app: Flask, usual: Callable[..., Any], *context: Any) -> Any:
    observation = _active.get()
    if observation is None or observation.has_run or observation.request is not _request():
        return usual(*context)
    return observation.run_body(app, partial(usual, *context))


def _request() -> Any:
    """A hook may send the app a request of its own."""
    return compat.request_context().request


def _note_flash(app: Flask, message: Any, category: str, **others: Any) -> None:
    if (observation := _active.get()) is not None:
        observation.flashes.append((str(category), str(message)))


def _note_forms(app: Flask, context: dict[str, Any], **others: Any) -> None:
    if (observation := _active.get()) is not None:
        observation.failed_forms += forms.failed_among(context.values())


def _too_large(limit: int) -> LibraryError:
    message = f"The result is larger than {limit} bytes. Narrow the request."
    return LibraryError(message, code="RESULT_TOO_LARGE")
