"""Report what ends outside the pipeline: a refusal, or a question that got no answer."""

import logging
from typing import Any

from flask_mcp.call import records
from flask_mcp.call.invocation import Invocation, Outcome
from flask_mcp.call.requester import Requester
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions import resources
from flask_mcp.definitions.errors import ToolError
from flask_mcp.definitions.operations import METHODS, Kind
from flask_mcp.transport.exchange import Exchange
from flask_mcp.transport.replies import Refusal

_KINDS: dict[str, Kind] = {METHODS[kind]: kind for kind in ("tool", "prompt", "resource")}
_LONGEST_NAME = 128


def end(exchange: Exchange, outcome: Outcome) -> None:
    if invocation := _as_invocation(exchange.runtime, exchange.message, exchange.requester):
        exchange.finish(invocation, outcome)


def report_refusal(runtime: Runtime, refusal: Refusal, requester: Requester, message: Any) -> None:
    """A refused call is a call like any other. Any other message is only logged."""
    fields = {"status": refusal.status, "code": refusal.code}
    is_ours = refusal.status >= 500
    if invocation := _as_invocation(runtime, message, requester):
        error = ToolError(
            refusal.message,
            details=fields,
            data=refusal.for_the_log,
            severity="error" if is_ours else "warn",
        )
        records.finish(
            records.Ending(runtime, invocation, requester, Outcome("refused", error=error))
        )
        return
    level = logging.WARNING if refusal.for_the_log else logging.INFO
    text = f"Refused: {refusal.message!r} {refusal.for_the_log}".rstrip()
    requester.logger.log(
        logging.ERROR if is_ours else level, text, extra={"outcome": "refused", **fields}
    )


def _as_invocation(runtime: Runtime, message: Any, requester: Requester) -> Invocation | None:
    """The call that a message means to make. It may be malformed in any way."""
    method = message.get("method") if isinstance(message, dict) else None
    if (kind := _KINDS.get(method) if isinstance(method, str) else None) is None:
        return None
    params = message["params"] if isinstance(message.get("params"), dict) else {}
    name, arguments = params.get("uri" if kind == "resource" else "name"), params.get("arguments")
    name = name if isinstance(name, str) else ""
    if kind == "resource":
        kind, name = _resource_for(runtime, name)
    caller, arguments = requester.caller, arguments if isinstance(arguments, dict) else {}
    return Invocation(
        kind, name[:_LONGEST_NAME], arguments, params, {}, caller.user_id, caller.tenant
    )


def _resource_for(runtime: Runtime, uri: str) -> tuple[Kind, str]:
    """By its pattern, as the URI itself holds arguments."""
    catalog = runtime.server.catalog
    for each in () if uri in catalog.by_kind["resource"] else catalog.by_kind["template"].values():
        if each.template and resources.match(each.template, uri) is not None:
            return "template", each.name
    return "resource", uri
