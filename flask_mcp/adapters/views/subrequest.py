"""Call a view from a tool: as the caller, through the app's own hooks and decorators."""

from collections.abc import Collection
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

from flask import Flask

from flask_mcp.adapters import compat, host
from flask_mcp.adapters.views import observation, outcomes
from flask_mcp.adapters.views.observation import Observation
from flask_mcp.adapters.views.routes import Address, Routes
from flask_mcp.call.state import Call
from flask_mcp.definitions.openapi import requests
from flask_mcp.definitions.openapi.answers import Answer
from flask_mcp.definitions.openapi.inputs import Inputs
from flask_mcp.services.database.work import UnitOfWork

EXPOSED_CALLER = "flask_mcp.exposed_caller"

# What is about the MCP request itself, and not about its caller.
_NOT_PASSED_ON = (
    *("HTTP_MCP_", "HTTP_IF_", "HTTP_ACCEPT_ENCODING", "HTTP_CONTENT_", "HTTP_TRANSFER_"),
    *("HTTP_COOKIE", "HTTP_RANGE", "HTTP_ORIGIN", "RAW_URI", "REQUEST_URI"),
    *("werkzeug.", "flask_mcp."),
)


@dataclass
class ViewCall:
    endpoint: str
    method: str
    inputs: Inputs
    error_categories: Collection[str]
    _routes: WeakKeyDictionary[Flask, Routes] = field(default_factory=WeakKeyDictionary)

    def __call__(self, call: Call, arguments: dict[str, Any]) -> Answer:
        """The answer of a view that succeeded."""
        app, outer = compat.app_context().app, compat.request_context()
        sent = requests.build(self.inputs, arguments)
        address = self._routes_in(app).address(sent.path, outer.url_adapter)
        environ = self._environ(outer.request.environ, address, sent)
        environ[EXPOSED_CALLER] = call.requester.caller
        work, body = call.work, _Body(call.work)
        # A page shrinks as it becomes text, so a tool's lower limit is only held against that.
        limit = max(call.runtime.settings.max_result_size, call.operation.max_result_size or 0)
        seen = Observation(body.start, call.deadline, limit)
        with work.visit.kept_open() if work.rules.read_only else nullcontext(), seen.watching():
            answer = self._dispatch(app, environ, address, call, seen)
        answer.messages = [text for _, text in seen.flashes]
        if not seen.has_run:
            work.has_kept_writes = False  # They were the hooks'.
        try:
            if answer.status == 401 and call.invocation.task_id is not None:
                raise outcomes.wanted_a_token()
            had_input = self.method != "GET" or bool(sent.query)
            outcomes.check(app, answer, seen, self.error_categories, had_input=had_input)
        finally:
            seen.error = None  # Its traceback holds `seen`, which would be a cycle.
        if seen.flashes and body.saved_nothing():
            outcomes.check_warnings(answer, seen)
        return answer

    def _dispatch(
        self, app: Flask, environ: dict[str, Any], address: Address, call: Call, seen: Observation
    ) -> Answer:
        session = type(compat.session_of(compat.request_context()))()  # empty, and never saved
        with compat.fresh_request(app, environ, session) as context:
            request, g = context.request, compat.app_context().g
            address.check(request)
            seen.request = request
            host.show_caller(app, g, call.requester)
            host.pass_csrf(app, g, request)
            with closing(compat.full_dispatch(app, context)) as response:
                body = seen.read(response)
            headers = {name.lower(): value for name, value in response.headers}
        return Answer(response.status_code, headers, body, lambda: request.base_url)

    def _routes_in(self, app: Flask) -> Routes:
        """One server may be set up in several apps."""
        if app not in self._routes:
            observation.prepare(app)
            self._routes[app] = Routes(app, self.endpoint, self.method)
        return self._routes[app]

    def _environ(
        self, outer: dict[str, Any], address: Address, sent: requests.Request
    ) -> dict[str, Any]:
        environ = {host.environ_key(name): value for name, value in sent.headers.items()}
        # The caller's headers win, as a proxy may have set them.
        environ |= {k: v for k, v in outer.items() if not k.startswith(_NOT_PASSED_ON)}
        if address.host is not None:
            environ["HTTP_HOST"] = address.host
        return environ | {
            "REQUEST_METHOD": self.method,
            "PATH_INFO": address.path.encode().decode("latin-1"),
            "QUERY_STRING": urlencode(sent.query) if sent.query else "",
            "CONTENT_TYPE": sent.content_type,
            "CONTENT_LENGTH": str(len(sent.body)),
            "HTTP_ACCEPT": "application/json, */*;q=0.1",
            "wsgi.input": BytesIO(sent.body),
        }


class _Body:
    """Tells the view's own work in the database from that of the hooks before it."""

    def __init__(self, work: UnitOfWork) -> None:
        self._work = work
        self._earlier_writes = 0

    def start(self) -> AbstractContextManager[None]:
        work = self._work
        work.has_kept_writes = False  # A "last seen" is no reason not to try again.
        self._earlier_writes = work.writing_statements
        return work.joined_for_a_while() if work.rules.read_only else nullcontext()

    def saved_nothing(self) -> bool:
        """Without an ORM, the app has connections of its own, and nobody can tell."""
        work = self._work
        has_written = work.has_kept_writes or work.writing_statements > self._earlier_writes
        return bool(work.visit.stays) and not has_written
