"""One attempt at one call."""

from functools import cached_property
from typing import Any, Protocol

from flask_mcp.call.asking import Asker
from flask_mcp.call.invocation import Client, Invocation
from flask_mcp.call.requester import Requester
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.operations import Operation
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.work import UnitOfWork
from flask_mcp.services.deadline import Deadline
from flask_mcp.services.egress.fetcher import Fetcher


class Secrets(Protocol):
    def get(self, call: "Call", name: str) -> str | None: ...
    def require(self, call: "Call", name: str) -> str: ...


class Call:
    """What the steps of one attempt share: its inputs, its deadline and its transactions."""

    asker: Asker | None = None
    has_changed_upstream = False
    is_replay = False
    _keywords: dict[str, Any] | None = None

    def __init__(
        self,
        runtime: Runtime,
        operation: Operation,
        invocation: Invocation,
        requester: Requester,
        client: Client,
    ) -> None:
        self.runtime = runtime
        self.operation = operation
        self.invocation = invocation
        self.requester = requester
        self.client = client
        usual = runtime.settings.timeout
        if operation.stream:
            is_task = operation.phase == "task"
            usual = runtime.settings.task_timeout if is_task else runtime.settings.stream_timeout
        whose = requester.caller.identity
        self.deadline = deadline = Deadline(operation.timeout or usual, client.cancellation, whose)
        on_begin, user = runtime.server.on_begin, requester.caller.user
        rules = Rules(
            deadline, operation.read_only, operation.atomic, operation.isolation, on_begin, user
        )
        self.work = UnitOfWork(runtime.database, requester.visit, rules)

    @property
    def keywords(self) -> dict[str, Any]:
        """The validated arguments. Raises `INVALID_PARAMS` if there are none such."""
        if self._keywords is None:
            self._keywords = self.operation.arguments.parse(self.invocation.arguments)
        return self._keywords

    @property
    def secrets(self) -> Secrets:
        feature: Any = self.runtime.features["secrets"]
        secrets: Secrets = feature
        return secrets

    @cached_property
    def fetcher(self) -> Fetcher:
        from flask_mcp.services.egress import client

        runtime, powers, requester = self.runtime, self.operation.powers, self.requester
        http = client.Client(
            runtime.http_pools,
            powers,
            runtime.settings.fetch_max_size,
            requester.stand_ins.transport,
            None if self.operation.read_only else self._note_upstream_change,
        )
        return Fetcher(http, powers, runtime.oauth_tokens(), requester.redactor, self._secret)

    def _secret(self, name: str) -> str:
        return self.secrets.require(self, name)

    def _note_upstream_change(self) -> None:
        self.has_changed_upstream = True
