"""The tasks extension of the 2026 protocol: a handle in place of a result, and what it is for."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote_plus

from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY

from flask_mcp import sdk
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.features.tasks import Tasks
from flask_mcp.features.tasks.board import Board, Task
from flask_mcp.transport.bridge.dispatch import Dispatch
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.replies import failed_call

EXTENSION = "io.modelcontextprotocol/tasks"

_POLL_INTERVAL_MS = 500
# What a later request needs to be routed and scoped as this one was. Never a credential.
_KEPT = ("HTTP_", "SERVER_", "REMOTE_ADDR", "SCRIPT_NAME", "PATH_INFO", "wsgi.url_scheme")
_NEVER_KEPT = ("AUTH", "COOKIE", "TOKEN", "SECRET", "KEY", "PASS", "SIGNATURE", "JWT", "CREDENTIAL")
_NOR_THESE = ("HTTP_MCP_SESSION", "HTTP_MCP_PARAM", "HTTP_CONTENT_", "HTTP_TRANSFER_")

Params = dict[str, Any]


def is_spoken(exchange: Exchange) -> bool:
    extensions = exchange.is_modern and exchange.capabilities().get("extensions")
    return isinstance(extensions, dict) and EXTENSION in extensions


def require(exchange: Exchange) -> None:
    if not is_spoken(exchange):
        data: Params = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        message = "This needs a client that supports the tasks extension."
        raise sdk.MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, message, data)


def note_the_request(exchange: Exchange) -> None:
    """Leave for the task what its runs must know of this request."""
    environ, token = exchange.request.environ, exchange.requester.caller.token

    def is_harmless(name: str, value: str) -> bool:
        return not (any(word in name.upper() for word in _NEVER_KEPT) or (token and token in value))

    http = {
        name: value
        for name, value in environ.items()
        if name.startswith(_KEPT)
        and not name.startswith(_NOR_THESE)
        and is_harmless(name, str(value))
    }
    http["QUERY_STRING"] = "&".join(
        pair
        for pair in environ.get("QUERY_STRING", "").split("&")
        if is_harmless(unquote_plus(pair.partition("=")[0]), f"{pair} {unquote_plus(pair)}")
    )
    can_be_asked = exchange.seals.has_key and (exchange.is_modern or exchange.accepts.stream)
    capabilities = exchange.capabilities() if can_be_asked or is_spoken(exchange) else None
    exchange.requester.notes[Tasks] = {"http": http, "capabilities": capabilities}


def handle(added: Params) -> Params:
    created, expiry = added["createdAt"], added["expiresAt"]
    task = Task(added["taskId"], "", "", "", "working", 0, 0, created, created, expiry)
    return {"resultType": "task", **_state(task)}


def get(dispatch: Dispatch, params: Params) -> Params:
    _, _, task = _find(dispatch.exchange, params)
    fields = {"resultType": "complete", **_state(task)}
    if task.status == "input_required":
        questions = decode(task.questions).items()
        return fields | {"inputRequests": {name: each["request"] for name, each in questions}}
    if (error := task.error) is not None and task.status == "failed":
        told = {"code": INTERNAL_ERROR, "message": error["message"], "data": error}
        return fields | {"error": told, "statusMessage": error["message"]}
    if task.status != "completed":
        return fields
    result = encode(failed_call(error)) if error else _result_of(task)
    if not dispatch.may_splice:
        return fields | {"result": decode(result)}
    dispatch.encoded = b'{"result":%b}' % result
    return fields


def update(dispatch: Dispatch, params: Params) -> Params:
    tasks, board, task = _find(dispatch.exchange, params)
    responses = params.get("inputResponses")
    if not isinstance(responses, dict) or not all(isinstance(r, dict) for r in responses.values()):
        raise sdk.MCPError(INVALID_PARAMS, "inputResponses must be an object of results")
    tasks.answer(board, task, responses)
    return {"resultType": "complete"}


def cancel(dispatch: Dispatch, params: Params) -> Params:
    tasks, board, task = _find(dispatch.exchange, params)
    tasks.cancel(board, task)
    return {"resultType": "complete"}


HANDLERS = {"tasks/get": get, "tasks/update": update, "tasks/cancel": cancel}


def _result_of(task: Task) -> bytes:
    return b'{"resultType":"complete","isError":false,%b' % task.ending.encode()[1:]


def _find(exchange: Exchange, params: Params) -> tuple[Tasks, Board, Task]:
    require(exchange)
    tasks, id = exchange.runtime.feature(Tasks), params.get("taskId")
    board = tasks.board_for(exchange.requester.stand_ins)
    task = tasks.find_for(board, id, exchange.requester.caller) if type(id) is str else None
    if task is None:
        raise sdk.MCPError(INVALID_PARAMS, "There is no such task, or it has expired")
    return tasks, board, task


def _state(task: Task) -> Params:
    message = {"statusMessage": task.status_message} if task.status_message else {}
    return {
        "taskId": task.id,
        "status": task.status,
        **message,
        "createdAt": _time(task.created_at),
        "lastUpdatedAt": _time(task.updated_at),
        "ttlMs": int((task.expires_at - task.created_at) * 1000),
        "pollIntervalMs": _POLL_INTERVAL_MS,
    }


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
