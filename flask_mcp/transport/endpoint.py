"""The MCP endpoint of one app: admit a request, then answer it."""

from collections import deque
from functools import partial
from typing import Any

from mcp_types import INTERNAL_ERROR
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from werkzeug.wrappers import Request

from flask_mcp import sdk
from flask_mcp.call import access
from flask_mcp.call.asking import InputNeeded
from flask_mcp.call.invocation import Outcome
from flask_mcp.call.requester import NO_STAND_INS, Requester, StandIns
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.errors import InsufficientScope, ToolError, Unauthorized, envelope
from flask_mcp.definitions.operations import METHODS, Operation
from flask_mcp.definitions.users import ANONYMOUS, Caller
from flask_mcp.definitions.values.encoding import decode
from flask_mcp.services.database.orms import Visit
from flask_mcp.transport import endings, eras, parsing, questions, replies, streams, waiting
from flask_mcp.transport.auth import origins
from flask_mcp.transport.auth.bearer import Auth
from flask_mcp.transport.auth.seals import Keys, Seals
from flask_mcp.transport.batches import Batch
from flask_mcp.transport.bridge.dispatch import Dispatch
from flask_mcp.transport.bridge.dispatcher import Dispatcher
from flask_mcp.transport.client import HTTPClient
from flask_mcp.transport.exchange import ConversationLost, Exchange
from flask_mcp.transport.methods.subscriptions import Interests, Listeners
from flask_mcp.transport.replies import Events, Refusal, Reply

STAND_INS = "flask_mcp.stand_ins"
"""The environ key of the test client's and the CLI's `StandIns`. No HTTP header can set it."""

_RUN_A_FUNCTION = tuple(METHODS.values())

_UWSGI_WITHOUT_THREADS = (
    "uWSGI runs without threads, so a stream holds its whole process. Set --threads, which also "
    "turns on the --enable-threads that streams need."
)


class Endpoint:
    """Streamable HTTP for one server. The app's own hooks run between `admit` and `answer`."""

    def __init__(self, runtime: Runtime, dispatcher: Dispatcher, keys: Keys) -> None:
        self.runtime = runtime
        self.auth = Auth(runtime)
        self.origins = origins.Origins(runtime.settings.allowed_origins)
        self._dispatcher = dispatcher
        self._seals = Seals(keys, runtime.server.name)
        self._listeners = Listeners()
        self._methods = "GET, POST, OPTIONS" if runtime.server.subscriptions else "POST, OPTIONS"

    def admit(self, request: Request, visit: Visit) -> Exchange | Batch | Reply:
        """Check and authenticate a request. A `Reply` is all that it gets."""
        environ, caller, request_id = request.environ, ANONYMOUS, None
        message: dict[str, Any] | Batch | Refusal = {}
        try:
            if "HTTP_ORIGIN" in environ:
                self.origins.check(environ)
            if request.method == "OPTIONS":
                return origins.preflight(environ, self._methods)
            if request.method != "POST" and not self._is_listening_get(request):
                raise Refusal(405, "Send messages with POST.", headers=[("Allow", self._methods)])
            message = self._receive(request)
            caller = self.identify(request, visit, message)
            accepts = parsing.accepts(environ.get("HTTP_ACCEPT"))
            if len(environ.get("HTTP_X_SESSION_ID", "")) > parsing.MAX_ID_LENGTH:
                raise Refusal(400, f"X-Session-Id has at most {parsing.MAX_ID_LENGTH} characters.")
            if isinstance(message, Refusal):
                raise message
            if isinstance(message, Batch):
                eras.check_has_batches(environ)
                parsing.check_batch(message)
                message.is_streamed = accepts.stream
                return message
            version = LATEST_HANDSHAKE_VERSION
            if request.method == "POST":
                request_id = parsing.message_id(message)
                parsing.check_shape(message)
                version = eras.revision(environ, message, self._dispatcher.sdk_server)
        except Refusal as refusal:
            for each in message.messages if isinstance(message, Batch) else [message]:
                requester = self._requester(request, caller, request_id)
                endings.report_refusal(self.runtime, refusal, requester, each)
            return refusal.reply(request_id)
        requester = self._requester(request, caller, request_id)
        requester.visit = visit
        return Exchange(self.runtime, self._seals, request, requester, message, version, accepts)

    def identify(self, request: Request, visit: Visit, message: object) -> Caller:
        """Run the token loader, whose first query already has the tool's isolation level."""
        if visit.stays and (level := self._isolation_for(message)):
            visit.choose_isolation(level)
        stand_ins: StandIns = request.environ.get(STAND_INS, NO_STAND_INS)
        if stand_ins.load_caller is not None:
            return stand_ins.load_caller()
        if visit.stays and self.auth.has_users and _may_be_slow(message):
            hint = hash(request.environ.get("HTTP_AUTHORIZATION"))
            return visit.load_in_turn(hint, partial(self.auth.caller, request))
        return self.auth.caller(request)

    def _receive(self, request: Request) -> dict[str, Any] | Batch | Refusal:
        """Read the body first, or the token loader would hold a connection during a slow upload."""
        if request.method != "POST":
            return {}
        try:
            limit = self.runtime.settings.max_body_size
            return parsing.read_message(request, limit, self._takes_decimals)
        except Refusal as refusal:  # Raised later, so that a bad token gets its 401 first.
            return refusal.with_traceback(None)

    def _isolation_for(self, message: Any) -> str | None:
        tool = self._tool_called_by(message)
        return tool.isolation if tool else None

    def _takes_decimals(self, message: Any) -> bool:
        tool = self._tool_called_by(message)
        return tool is not None and tool.arguments.takes_decimals

    def _tool_called_by(self, message: Any) -> Operation | None:
        if isinstance(message, dict) and message.get("method") == "tools/call":
            params = message.get("params")
            return self._tool_named(params.get("name")) if isinstance(params, dict) else None
        return None

    def _tool_named(self, name: object) -> Operation | None:
        return self.runtime.server.catalog.by_kind["tool"].get(name) if type(name) is str else None

    def answer(self, exchange: Exchange) -> Reply | Events:
        try:
            reply = self._route(exchange)
        except Exception as error:
            reply = self._failure(exchange, error)
        if isinstance(reply, Reply) and not exchange.accepts.json and reply.status == 200:
            extra = reply.headers[len(replies.JSON_HEADERS) :]
            return Reply(replies.frame(reply.body), 200, (*replies.STREAM_HEADERS, *extra))
        return reply

    def refuse(self, refusal: Refusal, exchange: Exchange) -> Reply:
        if not exchange.is_finished:
            exchange.is_finished = True
            endings.report_refusal(self.runtime, refusal, exchange.requester, exchange.message)
        return refusal.reply(exchange.request_id)

    def _route(self, exchange: Exchange) -> Reply | Events:
        if not exchange.message:
            return self._listeners.stream(exchange, Interests())
        if exchange.method is None:
            questions.forward_answer(exchange)
            return replies.accepted()
        dispatch = Dispatch(exchange, HTTPClient(exchange))
        if exchange.request_id is None:
            if exchange.method == "notifications/cancelled":
                streams.forward_cancellation(exchange)
            self._dispatcher.notify(dispatch, exchange.method)
            return replies.accepted()
        tool = self._checked_tool(exchange) if exchange.method == "tools/call" else None
        if tool is not None and tool.stream:
            return self._stream(exchange, dispatch.client)
        return self._respond(dispatch, exchange.method)

    def _respond(self, dispatch: Dispatch, method: str) -> Reply | Events:
        exchange, client = dispatch.exchange, dispatch.client
        try:
            reply = self._dispatcher.respond(dispatch, method)
        except InputNeeded as needed:
            attempt = partial(self._attempt, exchange, client)
            return streams.converse(exchange, client, attempt, needed)
        if method == "initialize":
            reply.headers = (*reply.headers, ("Mcp-Session-Id", exchange.new_conversation()))
        elif dispatch.awaited_task is not None:
            meta = decode(reply.body)["result"].get("_meta")
            return waiting.Wait(exchange, client, dispatch.awaited_task, meta).events()
        elif dispatch.listening is not None:
            return self._listeners.stream(exchange, dispatch.listening)
        return reply

    def _stream(self, exchange: Exchange, client: HTTPClient) -> Reply | Events:
        environ = exchange.request.environ
        if "uwsgi.version" in environ and not parsing.is_concurrent(environ):
            self.runtime.say_once(_UWSGI_WITHOUT_THREADS)
        events = streams.converse(exchange, client, partial(self._attempt, exchange, client))
        if exchange.accepts.stream:
            return events
        last = deque(events, maxlen=1)
        return last[0] if last and isinstance(last[0], Reply) else replies.accepted()

    def _attempt(self, exchange: Exchange, client: HTTPClient, is_anew: bool) -> Reply:
        respond = partial(
            self._dispatcher.respond, Dispatch(exchange, client), str(exchange.method)
        )
        try:
            return exchange.passage.again(exchange, respond) if is_anew else respond()
        except Exception as error:
            return self._failure(exchange, error)

    def _checked_tool(self, exchange: Exchange) -> Operation | None:
        """Check scopes and `Mcp-Param-` headers now, while a refusal can still set the status."""
        name, arguments = exchange.params.get("name"), exchange.params.get("arguments") or {}
        tool = self._tool_named(name)
        if tool is None or not (tool.stream or tool.has_header_parameters):
            return None
        if not access.is_visible(tool, exchange.requester):
            return None
        try:
            access.check_scopes(tool, exchange.requester)
        except ToolError as error:
            endings.end(exchange, Outcome(error.code, error=error, exception=error))
            raise
        if exchange.is_modern and tool.has_header_parameters and isinstance(arguments, dict):
            headers = dict(exchange.request.headers)
            eras.reject(sdk.validate_mcp_param_headers(tool.arguments.schema, arguments, headers))
        return tool

    def _failure(self, exchange: Exchange, error: Exception) -> Reply:
        if isinstance(error, Refusal):
            refusal = error
        elif isinstance(error, Unauthorized):
            refusal = self.auth.unauthorized(exchange.request, error.message)
        elif isinstance(error, InsufficientScope):
            # A 2025 client asks for just the scopes that are named, and would lose those it has.
            held = () if exchange.is_modern else exchange.requester.caller.scopes
            refusal = self.auth.forbidden(exchange.request, error, held)
        elif isinstance(error, ConversationLost):
            refusal = Refusal(404, error.message, data=envelope(error))  # A stream has no status.
        else:
            self._report_crash(exchange, error)
            status = 503 if exchange.method is None else 200
            return Refusal(status, "Internal error", code=INTERNAL_ERROR).reply(exchange.request_id)
        return self.refuse(refusal, exchange)

    def _report_crash(self, exchange: Exchange, error: Exception) -> None:
        """Report a crash outside the pipeline: in a raw handler, a middleware or a hook."""
        failure = ToolError("Internal error", code="INTERNAL_ERROR", severity="error")
        failure.__cause__, was_finished = error, exchange.is_finished
        endings.end(exchange, Outcome(failure.code, error=failure, exception=error))
        if was_finished or not exchange.is_finished:  # No call's record has logged it.
            fields = {"outcome": failure.code}
            exchange.requester.logger.error("A handler failed.", exc_info=error, extra=fields)

    def _requester(self, request: Request, caller: Caller, request_id: Any) -> Requester:
        session_id = request.environ.get("HTTP_X_SESSION_ID", "")[: parsing.MAX_ID_LENGTH]
        requester = Requester(caller, session_id or None, request_id, self.runtime.logger)
        requester.stand_ins = request.environ.get(STAND_INS, NO_STAND_INS)
        return requester

    def _is_listening_get(self, request: Request) -> bool:
        return (
            request.method == "GET"
            and self.runtime.server.subscriptions
            and "HTTP_MCP_SESSION_ID" in request.environ
            and parsing.is_concurrent(request.environ)
        )


def _may_be_slow(message: object) -> bool:
    """A cancellation or an answer must not wait behind the calls that it would end."""
    return isinstance(message, dict) and message.get("method") in _RUN_A_FUNCTION
