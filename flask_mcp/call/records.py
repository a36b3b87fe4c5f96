"""The end of a call, told once to all who listen: the log, the metrics and the app's receivers."""

from dataclasses import dataclass
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from flask_mcp.call.invocation import Invocation, Outcome
from flask_mcp.call.requester import Requester
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.operations import Operation
from flask_mcp.services.redaction import without_secret_fields

NOT_ERRORS = ("ok", "replayed", "input_required", "cancelled")


@dataclass(frozen=True, slots=True)
class CallRecord:
    """What `call_finished` is sent with. Nothing in it is a secret that the call knew.

    Args:
        name: The name of the tool or prompt, or the URI pattern of the resource.
        kind: What was called, such as `"tool"`.
        toolkit: Its toolkit's id, which is `"app"` for the app's own. `None` if there is no such
            tool.
        server: The name of the `MCP`.
        user_id: The caller's id.
        tenant: The caller's tenant.
        outcome: `"ok"`, `"replayed"`, `"input_required"`, `"cancelled"`, `"refused"`, or an
            error's code.
        duration_ms: The time from just after the token loader to the end.
        finished_at: The end, in UTC.
        origin: `"http"`, `"task"`, `"cli"` or `"test"`.
        session_id: The client's `X-Session-Id` header.
        request_id: The request's JSON-RPC id.
        arguments: The arguments as they were sent. Only for a tool with `log_arguments=True`.
    """

    name: str
    kind: str
    toolkit: str | None
    server: str
    user_id: str | None
    tenant: str | None
    outcome: str
    duration_ms: float
    finished_at: datetime
    origin: str
    session_id: str | None
    request_id: str | int | None
    arguments: dict[str, Any] | None

    @property
    def is_error(self) -> bool:
        """Whether the call failed or was refused."""
        return self.outcome not in NOT_ERRORS


@dataclass(slots=True)
class Ending:
    """A finished call as the library's own listeners see it."""

    runtime: Runtime
    invocation: Invocation
    requester: Requester
    outcome: Outcome
    protocol_version: str | None = None
    _record: CallRecord | None = None

    @property
    def operation(self) -> Operation | None:
        return self.runtime.server.catalog.by_kind[self.invocation.kind].get(self.invocation.name)

    @property
    def record(self) -> CallRecord:
        """Made only if somebody listens."""
        if self._record is None:
            self._record = self._new_record()
        return self._record

    def _new_record(self) -> CallRecord:
        invocation, requester, operation = self.invocation, self.requester, self.operation
        return CallRecord(
            name=invocation.name if operation else requester.redactor.text(invocation.name),
            kind=invocation.kind,
            toolkit=operation.powers.id if operation else None,
            server=self.runtime.server.name,
            user_id=invocation.user_id,
            tenant=invocation.tenant,
            outcome=self.outcome.label,
            duration_ms=round((perf_counter() - requester.started) * 1000, 2),
            finished_at=datetime.now(UTC),
            origin=requester.stand_ins.origin,
            session_id=requester.session_id,
            request_id=requester.request_id,
            arguments=self._arguments(operation) if operation and operation.log_arguments else None,
        )

    def _arguments(self, operation: Operation) -> dict[str, Any]:
        sent = without_secret_fields(self.invocation.arguments, operation.arguments.schema)
        arguments: dict[str, Any] = self.requester.redactor.value(sent)
        return arguments


def finish(ending: Ending) -> None:
    """A listener that fails must not change what the agent is told."""
    for feature in ending.runtime.listeners:
        try:
            if feature.is_listening(ending):
                feature.call_finished(ending)
        except Exception:
            ending.requester.logger.exception("The %s failed.", feature.name)
