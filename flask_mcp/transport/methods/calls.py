"""The protocol's methods that run a developer's function, each through the one pipeline."""

from typing import Any

import mcp_types as types

from flask_mcp import sdk
from flask_mcp.call import access, pipeline
from flask_mcp.call.asking import InputNeeded, MissingCapability
from flask_mcp.call.invocation import Outcome
from flask_mcp.definitions.errors import (
    Cancelled,
    InsufficientScope,
    ToolError,
    Unauthorized,
    envelope,
)
from flask_mcp.definitions.metadata import join_meta
from flask_mcp.definitions.operations import Kind, Operation
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.transport import content, questions, waiting
from flask_mcp.transport.bridge.dispatch import Dispatch
from flask_mcp.transport.exchange import ConversationLost, Exchange
from flask_mcp.transport.methods import tasks
from flask_mcp.transport.replies import failed_call

REPLAYED = "flask-mcp/replayed"

_RESOURCE_NOT_FOUND_2025 = -32002

Params = dict[str, Any]

_AWAITED: Params = {"content": [], "resultType": "complete"}
"""What the kernel is given for a result that is still to come."""


def call_tool(dispatch: Dispatch, params: Params) -> Params:
    tool = _find(dispatch.exchange, "tool", params["name"])
    is_of_a_task = bool(tool.task) or tool.fetches_a_task
    if tool.task == "required":
        tasks.require(dispatch.exchange)
    if tool.task:
        tasks.note_the_request(dispatch.exchange)
    if is_of_a_task and _resumes_a_task(dispatch):
        return _AWAITED.copy()
    outcome = _run(dispatch, tool, params.get("arguments") or {})
    if outcome.error is not None:
        return failed_call(envelope(outcome.error))
    fields: Params = {"content": [], "isError": False}
    if outcome.label == "replayed":
        fields["_meta"] = {REPLAYED: True}
    if is_of_a_task and outcome.result is not None:
        return _for_a_task(dispatch, tool, decode(outcome.result), fields)
    return _result(dispatch, fields, outcome)


def get_prompt(dispatch: Dispatch, params: Params) -> Params:
    prompt = _find(dispatch.exchange, "prompt", params["name"])
    outcome = _run(dispatch, prompt, params.get("arguments") or {})
    return _result(
        dispatch, {"messages": [], "description": prompt.listing["description"]}, outcome
    )


def read_resource(dispatch: Dispatch, params: Params) -> Params:
    exchange = dispatch.exchange
    found = access.find_resource(exchange.runtime.server.catalog, params["uri"], exchange.requester)
    outcome = found and _run(dispatch, *found)
    if outcome is None or outcome.label == "NOT_FOUND":
        code = types.INVALID_PARAMS if exchange.is_modern else _RESOURCE_NOT_FOUND_2025
        raise sdk.MCPError(code, "Resource not found", {"uri": params["uri"]})
    return _result(dispatch, {"contents": [], "ttlMs": 0, "cacheScope": "private"}, outcome)


def complete(dispatch: Dispatch, params: Params) -> Params:
    exchange, requester = dispatch.exchange, dispatch.exchange.requester
    ref, catalog = params["ref"], exchange.runtime.server.catalog
    if ref["type"] == "ref/prompt":
        target = _find(exchange, "prompt", ref["name"])
    else:
        target = access.find(catalog, "resource", ref["uri"], requester) or _find(
            exchange, "template", ref["uri"]
        )
    access.check_scopes(target, requester)
    fields: dict[str, Any] = {"completion": {"values": []}}
    completer = catalog.by_kind["completion"].get(target.powers.id)
    if completer is None:
        return {**fields, "resultType": "complete"}
    known = {
        "ref": target.name.removeprefix(target.powers.prefix),
        "argument": params["argument"]["name"],
        "value": params["argument"]["value"],
        "arguments": (params.get("context") or {}).get("arguments") or {},
    }
    arguments = {name: known[name] for name in completer.signature.parameters}
    return _result(dispatch, fields, _run(dispatch, completer, arguments))


def set_level(dispatch: Dispatch, params: Params) -> dict[str, Any]:
    """Keep a 2025 session's log level where the worker of its next call will find it."""
    exchange = dispatch.exchange
    if exchange.conversation_id is not None:
        try:
            exchange.runtime.mailbox().post(exchange.topic("level"), params["level"], note="level")
        except Exception as error:  # Clients set it as they connect, and give up if that fails.
            exchange.requester.logger.warning("The client's log level was not kept: %s", error)
    return {}


def complete_result(dispatch: Dispatch, fields: Params, result: bytes) -> Params:
    """Give the kernel a result's small fields, and keep its encoded bulk aside for the splice."""
    fields["resultType"] = "complete"
    if not dispatch.may_splice:  # The developer's middleware must see all of it.
        result = join_meta(fields, result)
        return {**fields, **decode(result)}
    dispatch.encoded = result
    return fields


def _resumes_a_task(dispatch: Dispatch) -> bool:
    """Whether this call only brings the answers for a task that an earlier round started."""
    exchange = dispatch.exchange
    if exchange.is_modern and "requestState" in exchange.params:
        dispatch.client.answers = questions.answers_in(exchange)
        dispatch.awaited_task = waiting.task_in(dispatch.client.answers)
    return dispatch.awaited_task is not None


def _for_a_task(dispatch: Dispatch, tool: Operation, result: Params, fields: Params) -> Params:
    meta = {"_meta": fields["_meta"]} if "_meta" in fields else {}
    if tool.fetches_a_task:
        dispatch.awaited_task = result["structuredContent"]["taskId"]
    elif "taskId" not in result:  # A key that was stored before the tool became a task.
        return complete_result(dispatch, fields, encode(result))
    elif tasks.is_spoken(dispatch.exchange):
        return tasks.handle(result) | meta
    else:
        dispatch.awaited_task = result["taskId"]
    return _AWAITED | meta


def _find(exchange: Exchange, kind: Kind, name: str) -> Operation:
    operation = access.find(exchange.runtime.server.catalog, kind, name, exchange.requester)
    if operation is None:
        raise sdk.MCPError(types.INVALID_PARAMS, f"Unknown {kind}: {name[:128]}")
    return operation


def _run(dispatch: Dispatch, operation: Operation, arguments: Params) -> Outcome:
    """Make one attempt. Raises if the answer is no result: a 401, a 403, a question, or none."""
    exchange, client = dispatch.exchange, dispatch.client
    params = exchange.params
    if exchange.is_modern and ("requestState" in params or "inputResponses" in params):
        client.answers = questions.answers_in(exchange)
    invocation = exchange.invocation(operation.kind, operation.name, arguments, client.answers)
    outcome = pipeline.run(exchange.runtime, invocation, exchange.requester, client)
    if outcome.questions is not None and not exchange.is_modern:
        raise InputNeeded(outcome.questions.questions, outcome.questions.answers)
    if operation.task and outcome.label == "ok":
        exchange.is_finished = True  # The call has only begun. Its end is reported by its worker.
    exchange.finish(invocation, outcome)
    if outcome.result is None and outcome.questions is None:
        # The traceback leads back to this frame, and the cycle would hold the request.
        outcome = outcome._replace(exception=None, error=_as_plain_error(exchange, outcome.error))
    return outcome


def _as_plain_error(exchange: Exchange, error: ToolError | None) -> ToolError:
    if error is None:
        raise Cancelled
    error.__cause__ = None
    if isinstance(error, Unauthorized | InsufficientScope | ConversationLost):
        raise error
    if isinstance(error, MissingCapability) and exchange.is_modern:
        data = {"requiredCapabilities": error.capabilities}
        raise sdk.MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, error.message, data)
    return error


def _result(dispatch: Dispatch, fields: Params, outcome: Outcome) -> Params:
    """Only a tool's result can be an error. The others send the envelope in a JSON-RPC error."""
    if outcome.result is not None:
        result = content.for_the_client(dispatch.exchange, outcome.result)
        return complete_result(dispatch, fields, result)
    if outcome.questions is not None:
        return questions.input_required(dispatch.exchange, outcome.questions)
    error: Any = outcome.error
    is_ours = error.severity == "error" or error.retryable
    code = types.INTERNAL_ERROR if is_ours else types.INVALID_PARAMS
    raise sdk.MCPError(code, error.message, envelope(error))
