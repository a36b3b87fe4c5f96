"""The secrets that a toolkit declares."""

from collections.abc import Iterator
from functools import partial

from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.state import Call
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.users import ANONYMOUS
from flask_mcp.features.secrets.commands import secret
from flask_mcp.features.secrets.sources import Sources

_SHORTEST_GOOD_KEY = 32


class Secrets(Feature):
    name = "secrets"
    commands = (secret,)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._sources = Sources(runtime.server, runtime.settings, runtime.database)

    def wrap(self, operation: Operation, step: Step) -> Step:
        return partial(self._with_secrets, step) if operation.powers.secrets else step

    def get(self, call: Call, name: str) -> str | None:
        powers = call.operation.powers
        if name not in powers.secrets:
            raise LookupError(
                f"{powers.id!r} does not declare the secret {name!r}. Add it to secrets=."
            )
        value: str | None = call.requester.notes[Secrets][name]
        return value

    def require(self, call: Call, name: str) -> str:
        if (value := self.get(call, name)) and not value.isspace():
            return value
        raise self._sources.missing(call.operation.powers.id, name)

    def errors(self) -> Iterator[str]:
        """Secrets that no caller has. A loader, or a tenant's vault, cannot be asked from here."""
        runtime, sources, stored = self.runtime, self._sources, set()
        if runtime.server.secret_loader or (sources.vault and not runtime.database.has_home):
            return
        if sources.vault is not None:
            with runtime.database.own_transaction(read_only=True) as db:
                stored = {slot[:2] for slot in sources.vault.slots(db)}
        for powers in dict.fromkeys(each.powers for each in runtime.server.catalog):
            for name, value in sources.load(powers, ANONYMOUS).items():
                if not value and (powers.id, name) not in stored:
                    command = sources.how_to_set(powers.id, name)
                    yield f"The secret {name} of {powers.id} is unset. Run: {command}"

    def warnings(self) -> Iterator[str]:
        if any(len(key) < _SHORTEST_GOOD_KEY for key in self.runtime.settings.vault_keys[:1]):
            yield f"The first of MCP_VAULT_KEYS has fewer than {_SHORTEST_GOOD_KEY} characters."

    def _with_secrets(self, step: Step, call: Call) -> bytes:
        """They are loaded before the tool runs, so that even those it never reads are redacted."""
        powers, requester = call.operation.powers, call.requester
        if (fakes := requester.stand_ins.secrets) is None:
            values = self._sources.load(powers, requester.caller)
        else:
            values = {name: fakes.get(name) for name in powers.secrets}
        requester.notes[Secrets] = values
        for value in values.values():
            requester.redactor.add(value)
        return step(call)
