"""A keyed call happens once, however often it is retried."""

import re
import uuid
from contextlib import suppress
from functools import partial
from typing import Any

from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.state import Call
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.definitions.values.encoding import digest
from flask_mcp.features.idempotency import records
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction

# A model that is asked for a random UUID often writes one of those that documentation uses.
_FAMOUS = ("123e4567e89b", "550e8400e29b", "f47ac10b58cc", "6ba7b8109dad", "3fa85f645717")
_SHORTEST_SECRET, _FEWEST_SYMBOLS = 20, 7


class Idempotency(Feature):
    name = "idempotency"
    _has_seen_tables = False

    def wrap(self, operation: Operation, step: Step) -> Step:
        argument = operation.idempotency_key
        if argument:
            return partial(self._once, step, argument)
        if operation.read_only or operation.phase == "task":
            return step
        return partial(self._confirmed, step)

    def prune(self, db: Transaction) -> int:
        return records.prune(db)

    def _once(self, step: Step, argument: str, call: Call) -> bytes:
        operation, sent = call.operation, call.invocation.arguments
        _ = call.keywords  # Arguments that are not valid must not use up a key.
        as_sent = operation.arguments.mended(sent)
        by_alias = {operation.aliases.get(name, name): value for name, value in sent.items()}
        arguments = dict(as_sent) if by_alias == sent else operation.arguments.mended(by_alias)
        if arguments.get(argument) in (None, ""):
            return step(call) if operation.read_only else self._confirmed(step, call)
        if call.invocation.user_id is None:
            _refuse_if_guessable(argument, arguments[argument])
        arguments[argument] = _one_spelling(arguments[argument])
        db, key = call.work.records, self._key(call, arguments[argument])
        stored = None
        if as_sent != arguments and argument in as_sent:
            # Version 1 of the records has keys and arguments as they were spelt.
            stored = records.find(db, self._key(call, as_sent[argument]), digest(as_sent))
        ttl = self.runtime.settings.idempotency_ttl
        if (stored := stored or records.claim(db, key, digest(arguments), ttl)) is not None:
            call.is_replay = True
            return stored
        result = step(call)
        records.store(db, key, result)
        db.is_safe_to_repeat = True
        return result

    def _confirmed(self, step: Step, call: Call) -> bytes:
        """A 2026 client carries the state of a call itself, and so can send one "yes" twice."""
        params = call.invocation.params
        if not (call.invocation.answers and params.get("requestState") and self._has_tables()):
            return step(call)
        db = call.work.at_home
        key = self._key(call, [params["requestState"], params.get("inputResponses")])
        if (stored := records.claim(db, key, "", self.runtime.settings.answer_timeout)) is not None:
            call.is_replay = True
            return stored
        result = step(call)
        records.store(db, key, result)
        return result

    def _has_tables(self) -> bool:
        database = self.runtime.database
        if database.has_home and not self._has_seen_tables:
            with database.own_transaction(read_only=True) as db:
                self._has_seen_tables = 1 not in migrations.pending(db, "core", migrations.CORE)
        return self._has_seen_tables

    def _key(self, call: Call, given: Any) -> str:
        identity = call.requester.caller.identity
        return digest(self.runtime.server.name, call.operation.name, *identity, given)


def _one_spelling(key: Any) -> Any:
    """A UUID is the same in any case, and with or without its hyphens. Other keys are exact."""
    if isinstance(key, str):
        with suppress(ValueError):
            return str(uuid.UUID(key))
    return key


def _refuse_if_guessable(argument: str, key: Any) -> None:
    """Anonymous callers have their keys in common, so one's key would fetch another's result."""
    symbols = re.sub(r"[\W_]", "", str(key).lower())
    is_weak = len(symbols) < _SHORTEST_SECRET or len(set(symbols)) < _FEWEST_SYMBOLS
    if is_weak or symbols.startswith(_FAMOUS):
        problem = "Without a login, the key must be one that nobody can guess. Send a random UUID"
        raise invalid("arguments", [((argument,), problem)])
