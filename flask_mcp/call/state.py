"""One attempt at one call, and the services that it has taken so far."""

from functools import cached_property
from typing import Any

from flask_mcp.call.asking import Asker
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.scope import Scope
from flask_mcp.definitions.operations import Operation
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.work import UnitOfWork
from flask_mcp.services.deadline import Deadline
from flask_mcp.services.egress.fetcher import Fetcher


class Call:
    keywords: dict[str, Any]
    """The validated arguments."""
    asker: Asker | None = None
    secrets: dict[str, str | None] | None = None
    has_changed_upstream = False

    def __init__(
        self,
        runtime: Runtime,
        operation: Operation,
        scope: Scope,
        arguments: dict[str, Any],
        params: dict[str, Any],
    ) -> None:
        self.runtime = runtime
        self.operation = operation
        self.scope = scope
        self.arguments = arguments
        self.params = params
        usual = runtime.settings.stream_timeout if operation.stream else runtime.settings.timeout
        self.deadline = Deadline(operation.timeout or usual, scope.cancellation)
        rules = Rules(
            *(self.deadline, operation.read_only, operation.atomic, operation.isolation),
            *(runtime.server.on_begin, scope.caller.user),
        )
        self.work = UnitOfWork(runtime.database, scope.visit, rules)

    def load_secrets(self) -> None:
        """Before the tool runs, so that even those that it never reads are redacted."""
        powers, fakes = self.operation.powers, self.scope.stand_ins.secrets
        if fakes is None:
            self.secrets = self.runtime.secrets.load(powers, self.scope.caller)
        else:
            self.secrets = {name: fakes.get(name) for name in powers.secrets}
        for value in self.secrets.values():
            self.scope.redactor.add(value)

    def secret(self, name: str) -> str | None:
        if self.secrets is None or name not in self.secrets:
            toolkit = self.operation.powers.id
            raise LookupError(
                f"{toolkit!r} does not declare the secret {name!r}. Add it to secrets=."
            )
        return self.secrets[name]

    def require_secret(self, name: str) -> str:
        if (value := self.secret(name)) and not value.isspace():
            return value
        raise self.runtime.secrets.missing(self.operation.powers.id, name)

    @cached_property
    def fetcher(self) -> Fetcher:
        from flask_mcp.services.egress.client import Client

        runtime, powers = self.runtime, self.operation.powers
        client = Client(
            runtime.http_pools,
            powers,
            runtime.settings.fetch_max_size,
            self.scope.stand_ins.transport,
            None if self.operation.read_only else self._note_upstream_change,
        )
        tokens = runtime.oauth_tokens()
        return Fetcher(client, powers, tokens, self.scope.redactor, self.require_secret)

    def _note_upstream_change(self) -> None:
        self.has_changed_upstream = True
