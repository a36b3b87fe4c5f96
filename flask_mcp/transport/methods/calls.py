"""The protocol's methods that run a developer's function, each through the one pipeline."""

from collections.abc import Callable
from typing import Any

import mcp_types as types

from flask_mcp import sdk
from flask_mcp.call import access, pipeline
from flask_mcp.call.asking import InputNeeded, MissingCapability
from flask_mcp.definitions.errors import InsufficientScope, ToolError, Unauthorized, envelope
from flask_mcp.definitions.operations import Kind, Operation
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.transport import questions
from flask_mcp.transport.exchange import Exchange

REPLAYED = "flask-mcp/replayed"

_RESOURCE_NOT_FOUND_2025 = -32002

Params = dict[str, Any]


def call_tool(exchange: Exchange, params: Params) -> dict[str, Any]:
    tool = _find(exchange, "tool", params["name"])
    try:
        result = _run(exchange, tool, params.get("arguments") or {}, params)
    except (Unauthorized, InsufficientScope):
        raise
    except ToolError as error:
        text = encode(envelope(error)).decode()
        return {
            "content": [{"type": "text", "text": text}],
            "isError": True,
            "resultType": "complete",
        }
    fields: dict[str, Any] = {"content": [], "isError": False}
    if exchange.is_replay:
        fields["_meta"] = {REPLAYED: True}
    return complete_result(exchange, fields, result)


def get_prompt(exchange: Exchange, params: Params) -> dict[str, Any]:
    prompt = _find(exchange, "prompt", params["name"])
    result = _run_or_fail(exchange, prompt, params.get("arguments") or {}, params)
    fields = {"messages": [], "description": prompt.listing["description"]}
    return complete_result(exchange, fields, result)


def read_resource(exchange: Exchange, params: Params) -> dict[str, Any]:
    def missing() -> sdk.MCPError:
        code = types.INVALID_PARAMS if exchange.is_modern else _RESOURCE_NOT_FOUND_2025
        return sdk.MCPError(code, "Resource not found", {"uri": params["uri"]})

    found = access.find_resource(exchange.runtime.server.catalog, params["uri"], exchange)
    if found is None:
        raise missing()
    result = _run_or_fail(exchange, *found, params, missing)
    return complete_result(exchange, {"contents": [], "ttlMs": 0, "cacheScope": "private"}, result)


def complete(exchange: Exchange, params: Params) -> dict[str, Any]:
    ref, catalog = params["ref"], exchange.runtime.server.catalog
    if ref["type"] == "ref/prompt":
        target = _find(exchange, "prompt", ref["name"])
    else:
        target = access.find(catalog, "resource", ref["uri"], exchange) or _find(
            exchange, "template", ref["uri"]
        )
    access.check_scopes(target, exchange)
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
    return complete_result(exchange, fields, _run_or_fail(exchange, completer, arguments, params))


def set_level(exchange: Exchange, params: Params) -> dict[str, Any]:
    """Keep a 2025 session's log level where the worker of its next call will find it."""
    if exchange.conversation_id is not None:
        try:
            exchange.runtime.mailbox().post(exchange.topic("level"), params["level"], note="level")
        except Exception as error:  # Clients set it as they connect, and give up if that fails.
            exchange.logger.warning("The client's log level was not kept: %s", error)
    return {}


def complete_result(exchange: Exchange, fields: Params, result: bytes | Params) -> Params:
    """Give the kernel a result's small fields, and keep its encoded bulk aside for the splice."""
    if not isinstance(result, bytes):
        return result
    fields["resultType"] = "complete"
    if not exchange.may_splice:  # The developer's middleware must see all of it.
        return {**fields, **decode(result)}
    exchange.encoded = result
    return fields


def _find(exchange: Exchange, kind: Kind, name: str) -> Operation:
    operation = access.find(exchange.runtime.server.catalog, kind, name, exchange)
    if operation is None:
        exchange.logger.extra["tool"] = name[:128]
        raise sdk.MCPError(types.INVALID_PARAMS, f"Unknown {kind}: {name[:128]}")
    return operation


def _run(
    exchange: Exchange, operation: Operation, arguments: Params, params: Params
) -> bytes | Params:
    """The encoded result, or a result that asks the client for input."""
    if exchange.is_modern and ("requestState" in params or "inputResponses" in params):
        questions.resume(exchange, params)
    try:
        return pipeline.run(exchange.runtime, operation, exchange, arguments, params)
    except InputNeeded as needed:
        if exchange.is_modern:
            return questions.input_required(exchange, params, needed)
        raise
    except MissingCapability as error:
        if not exchange.is_modern:
            raise
        data = {"requiredCapabilities": error.capabilities}
        raise sdk.MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, error.message, data) from None


def _run_or_fail(
    exchange: Exchange,
    operation: Operation,
    arguments: Params,
    params: Params,
    missing: Callable[[], sdk.MCPError] | None = None,
) -> bytes | Params:
    """Only a tool's result can be an error. The others send the envelope in a JSON-RPC error."""
    try:
        return _run(exchange, operation, arguments, params)
    except (Unauthorized, InsufficientScope):
        raise
    except ToolError as error:
        if missing is not None and error.code == "NOT_FOUND":
            raise missing() from None
        is_ours = error.severity == "error" or error.retryable
        code = types.INTERNAL_ERROR if is_ours else types.INVALID_PARAMS
        raise sdk.MCPError(code, error.message, envelope(error)) from None
