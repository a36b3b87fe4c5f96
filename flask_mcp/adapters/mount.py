"""One server's place in one Flask app: its routes, and the hook that runs before the app's own."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from flask import Flask, Response, after_this_request
from flask.blueprints import BlueprintSetupState
from werkzeug.routing import Rule
from werkzeug.wrappers import Request

from flask_mcp.adapters import compat, host, oauth, pages, responses, users
from flask_mcp.adapters.oauth.authority import Authority
from flask_mcp.adapters.passage import REPEAT, ErrandRequest, FlaskPassage, Repeat
from flask_mcp.adapters.views.expose import ExposedViews
from flask_mcp.adapters.views.subrequest import EXPOSED_CALLER
from flask_mcp.call.requester import Requester
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.settings import Settings
from flask_mcp.definitions.users import Caller
from flask_mcp.features import FEATURES
from flask_mcp.services.database.orms import Visit
from flask_mcp.services.database.watchdog import apps_pages
from flask_mcp.transport.auth import origins
from flask_mcp.transport.auth.resource import WELL_KNOWN
from flask_mcp.transport.batches import Batch
from flask_mcp.transport.bridge.dispatcher import Dispatcher
from flask_mcp.transport.endpoint import STAND_INS, Endpoint
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.replies import Events, Refusal, Reply, only_for_reading

# An attribute of the request context. In the environ it would be a cycle, and outlive the request.
_ADMITTED = "flask_mcp_admitted"
_VISIT = "flask_mcp_visit"
_HEADERS_OF_A_REFUSAL = ("retry-after", "www-authenticate")
# All of them, so that a 405 is ours to word, and never the app's HTML page.
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE")


class Mount:
    """Ties an endpoint to one app: it admits requests in a hook, and answers them in a view."""

    def __init__(self, app: Flask, path: str, endpoint: Endpoint, exposed: ExposedViews) -> None:
        self.path = path
        self.endpoint = endpoint
        self.runtime = endpoint.runtime
        self._app = app
        self._exposed = exposed
        self._is_checked = False
        options = self.runtime.server.oauth
        self.authority = Authority(app, self.runtime, options) if options else None
        endpoint.auth.issuer = self.authority

    def start(self) -> None:
        """Look at the app as it is once it has been set up in full."""
        self.runtime.start()
        host.exempt_from_csrf(self._app, serve)

    def start_features(self) -> None:
        try:
            for feature in self.runtime.features.values():
                feature.start()
        except Exception as error:  # This may be a request for one of the app's own pages.
            self.runtime.logger.warning("Background work has not started: %s", error)

    def problems(self) -> list[str]:
        """What cannot work on the app's databases, or with its templates."""
        catalog = self.runtime.server.catalog
        found = [problem for each in catalog for problem in self._problems_with(each, True)]
        return [*found, *pages.problems(self._app, catalog)]

    def refuse_if_unworkable(self, operation: Operation) -> None:
        if operation.asks_much_of_a_database:
            with self.runtime.host.context():
                for problem in self._problems_with(operation, False):
                    raise ValueError(problem)

    def declare_exposed_views(self) -> None:
        for problem in self._exposed.declare(self._app, self.refuse_if_unworkable):
            self.runtime.logger.error("%s", problem)

    def problems_with_views(self) -> list[str]:
        return self._exposed.problems

    def caller(self, request: Request) -> Caller:
        """Whose request this is, also in a view of the app's own."""
        mount, exchange = getattr(compat.request_context(), _ADMITTED, (None, None))
        known: Caller | None = request.environ.get(EXPOSED_CALLER)
        if mount is self and exchange is not None:
            known = exchange.requester.caller
        caller = known or self.endpoint.auth.caller(request, self.path)
        if not known and caller.read_only and request.method not in ("GET", "HEAD", "OPTIONS"):
            raise only_for_reading()
        return caller

    def visit(self, context: Any) -> Visit:
        """Look after the app's ORMs until the request ends."""
        if not self._exposed.are_declared:  # How a request is read depends on its tool.
            self.declare_exposed_views()
        visit = self.runtime.database.visit()
        if visit.stays:
            _end_with_the_request(self._app, context, visit)
        return visit

    def admit(self, context: Any) -> Response | None:
        request = context.request
        host.ignore_cookies(self._app, context)
        visit = self.visit(context)
        if (repeat := request.environ.get(REPEAT)) is not None:
            admit = self._admit_errand if isinstance(repeat, ErrandRequest) else self._admit_again
            return admit(context, visit, repeat)
        exchange = self.endpoint.admit(request, visit)
        if not isinstance(exchange, Exchange):
            return self.respond(request, exchange)
        exchange.passage = FlaskPassage(self._app)
        self._show(context, exchange)
        if sum(map(len, self._app.before_request_funcs.values())) > 1:
            after_this_request(partial(self._as_json_rpc, exchange))
        return None

    def answer(self, exchange: Exchange) -> Response:
        request = exchange.request
        if not self._is_checked:
            try:
                self._check()
            except (LookupError, TypeError, ValueError) as error:
                exchange.requester.logger.error("The server cannot start: %s", error)
                refusal = Refusal(500, "The server is not set up correctly. See its log.")
                return self.respond(request, refusal.reply(exchange.request_id))
        return self.respond(request, self.endpoint.answer(exchange), exchange.passage)

    def describe(self, context: Any) -> Response:
        request = context.request
        if request.method != "OPTIONS":
            return responses.to_response(self._app, self.endpoint.auth.metadata(request), ())
        everyone = [("Access-Control-Allow-Origin", "*")]
        return responses.to_response(self._app, origins.preflight(request.environ, "GET"), everyone)

    def respond(
        self, request: Request, reply: Reply | Events | Batch, passage: Any = None
    ) -> Response:
        headers = self.endpoint.origins.headers(request.environ)
        return responses.to_response(self._app, reply, headers, passage)

    def _check(self) -> None:
        self.declare_exposed_views()
        for problem in self.problems():
            raise ValueError(problem)
        self._is_checked = True

    def _problems_with(self, operation: Operation, is_final: bool) -> Iterator[str]:
        if operation.asks_much_of_a_database:
            yield from self.runtime.database.problems_with(operation)
            for feature in self.runtime.features.values():
                yield from feature.problems_with(operation, is_final=is_final)

    def _admit_errand(self, context: Any, visit: Visit, made_up: Any) -> Response | None:
        errand = made_up.errand
        self.declare_exposed_views()
        if errand.isolation:
            visit.choose_isolation(errand.isolation)
        owner, server = errand.request["owner"], self.runtime.server
        recall = partial(users.recall, self._app, server, owner)
        if owner is not None:
            recall = partial(visit.load_in_turn, tuple(owner["identity"]), recall)
        if (caller := (errand.stand_ins.load_caller or recall)()) is None:
            return Response(status=401)
        session_id = errand.request["http"].get("HTTP_X_SESSION_ID")
        made_up.requester = Requester(caller, session_id, errand.id, self.runtime.logger)
        made_up.requester.visit, made_up.requester.stand_ins = visit, errand.stand_ins
        self._show(context, made_up)
        return None

    def _admit_again(self, context: Any, visit: Visit, repeat: Repeat) -> Response | None:
        exchange = repeat.exchange
        try:
            caller = self.endpoint.identify(context.request, visit, exchange.message)
            if caller.identity != exchange.requester.caller.identity:
                raise self.endpoint.auth.unauthorized(context.request, "The token is not valid.")
        except Refusal as refusal:
            repeat.error = refusal
            return Response(status=refusal.status)
        exchange.requester.caller, exchange.requester.visit = caller, visit
        self._show(context, exchange)
        return None

    def _show(self, context: Any, exchange: Exchange) -> None:
        setattr(context, _ADMITTED, (self, exchange))
        host.show_caller(self._app, compat.app_context().g, exchange.requester)

    def _as_json_rpc(self, exchange: Exchange, response: Any) -> Any:
        """One of the app's own hooks may have answered, with a page that is meant for a browser."""
        if isinstance(response, responses.OurResponse) or response.status_code < 300:
            return response
        status, message = response.status_code, "The application refused this request."
        cause = f"A hook of the app answered with HTTP {status} before the call."
        if status < 400 or status == 401:
            refusal = self.endpoint.auth.unauthorized(exchange.request, message, cause)
        else:
            kept = [(k, v) for k, v in response.headers if k.lower() in _HEADERS_OF_A_REFUSAL]
            refusal = Refusal(status, message, headers=kept, for_the_log=cause)
        return self.respond(exchange.request, self.endpoint.refuse(refusal, exchange))


class _Gate:
    """The app's first `before_request` hook. For any other view it does nothing."""

    def __init__(self, app: Flask) -> None:
        self.mounts: dict[str, Mount] = {}
        self.entries: dict[str, Callable[[Any], Response | None]] = {}
        self.isolation = responses.Isolation(app.wsgi_app)
        self._started_in: int | None = None
        self._serving_in: int | None = None
        app.wsgi_app = self.isolation  # type: ignore[method-assign]
        app.before_request_funcs.setdefault(None, []).insert(0, self.before_request)

    def before_request(self) -> Response | None:
        context = compat.request_context()
        if self._serving_in != os.getpid():
            self._start(_is_real(context.request.environ))
        rule = context.request.url_rule
        if entry := rule and self.entries.get(rule.endpoint):
            return entry(context)
        if EXPOSED_CALLER not in context.request.environ:
            apps_pages.note()
        return None

    def _start(self, is_real: bool) -> None:
        for mount in self.mounts.values() if self._started_in != os.getpid() else ():
            mount.start()
        self._started_in = os.getpid()
        if is_real:
            self._serving_in = os.getpid()
            for mount in self.mounts.values():
                mount.start_features()


def mounts(app: Flask) -> dict[str, Mount]:
    """The app's servers, by name."""
    return app.extensions["mcp"].mounts if "mcp" in app.extensions else {}


def attach(
    state: BlueprintSetupState,
    path: str,
    server: ServerDefinition,
    dispatcher: Dispatcher,
    settings: Settings,
    exposed: ExposedViews,
) -> None:
    app: Any = state.app
    path = "/" + path.strip("/")
    _check_is_free(app, path, state.subdomain, server)
    if "mcp" not in app.extensions:
        app.extensions["mcp"] = _Gate(app)
    gate: _Gate = app.extensions["mcp"]
    if server.name not in gate.mounts:
        runtime = Runtime(server, settings, host.FlaskHost(app), FEATURES)
        endpoint = Endpoint(runtime, dispatcher, lambda: host.secret_keys(app))
        gate.mounts[server.name] = Mount(app, path, endpoint, exposed)
        server.catalog.watch(gate.mounts[server.name].refuse_if_unworkable)
    mount = gate.mounts[server.name]
    blueprint = f"{state.name_prefix}.{state.name}".lstrip(".")

    def route(rule: str, name: str, entry: Callable[[Any], Response | None], *methods: str) -> None:
        gate.entries[f"{blueprint}.{name}"] = entry
        for each in dict.fromkeys((rule, rule.rstrip("/") + "/")):
            options = {"methods": methods, "subdomain": state.subdomain}
            app.add_url_rule(each, f"{blueprint}.{name}", serve, False, **options)

    route(path, "endpoint", mount.admit, *_METHODS)
    if mount.endpoint.auth.resource.has_issuer:
        route(WELL_KNOWN + path.rstrip("/"), "metadata", mount.describe, "GET", "OPTIONS")
    if mount.authority is not None:
        oauth.add_routes(mount.authority, state, path, gate.entries, mount.visit)
    gate.isolation.cover(path)


def serve(**url_values: Any) -> Response:
    """The view. By now the gate has admitted the request, and the app's own hooks have run."""
    context = compat.request_context()
    mount, exchange = getattr(context, _ADMITTED)
    repeat = context.request.environ.get(REPEAT)
    response: Response = mount.answer(exchange) if repeat is None else repeat.run()
    return response


def _is_real(environ: dict[str, Any]) -> bool:
    """A server's own, and not the test client's, a command's or a Celery worker's."""
    return STAND_INS not in environ and REPEAT not in environ


def _end_with_the_request(app: Flask, context: Any, visit: Visit) -> None:
    setattr(context, _VISIT, visit)
    if _end_visit not in (teardown := app.teardown_request_funcs.setdefault(None, [])):
        app.teardown_request_funcs[None] = [_end_visit, *teardown]  # They run in reverse.


def _end_visit(error: BaseException | None) -> None:
    if (visit := getattr(compat.request_context(), _VISIT, None)) is not None:
        visit.end()


def _check_is_free(app: Flask, path: str, subdomain: str | None, server: ServerDefinition) -> None:
    other = mounts(app).get(server.name)
    if other is not None and other.runtime.server is not server:
        raise ValueError(f"This app has a server named {server.name!r}. Pass name= to MCP.")

    def is_in_the_way(rule: Rule) -> bool:
        is_here = rule.rule == path and (rule.subdomain or None) == (subdomain or None)
        return is_here and "POST" in (rule.methods or ["POST"])

    if any(map(is_in_the_way, app.url_map.iter_rules())):
        raise ValueError(f"This app already serves {path}. Pass url= to MCP, or set MCP_URL.")
