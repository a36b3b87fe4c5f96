"""Limits on how often each user may call each tool."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Any

from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.state import Call
from flask_mcp.concurrency import PerProcess, on_the_hub
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.rates import parse_rate
from flask_mcp.definitions.values.encoding import digest
from flask_mcp.features.rate_limits import table
from flask_mcp.features.rate_limits.storages import Refused, Storage
from flask_mcp.services.database import failures, migrations
from flask_mcp.services.database.transaction import Transaction

_LOOK_AGAIN_AFTER = 30  # seconds, for a table that was missing


class RateLimits(Feature):
    """They count in `MCP_RATE_LIMIT_STORAGE`, or else in our table, or else in each worker."""

    name = "rate_limits"

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        settings = runtime.settings
        if settings.rate_limit:
            parse_rate(settings.rate_limit)
        self._storage = PerProcess(partial(Storage, settings.rate_limit_storage or "memory://"))
        self._has_no_table_until = 0.0

    def wrap(self, operation: Operation, step: Step) -> Step:
        rate = operation.rate_limit or self.runtime.settings.rate_limit
        if operation.kind != "tool" or operation.phase == "task" or not rate:
            return step
        return partial(self._limited, step, parse_rate(rate))

    def tables(self) -> Sequence[migrations.Step]:
        return table.STEPS

    def needs_tables(self) -> bool:
        return False

    def prune(self, db: Transaction) -> int:
        return table.prune(db)

    def warnings(self) -> Iterator[str]:
        runtime, storage = self.runtime, self.runtime.settings.rate_limit_storage
        is_used = runtime.settings.rate_limit or any(op.rate_limit for op in runtime.server.catalog)
        if is_used and (storage.startswith("memory") if storage else not self._has_table()):
            yield (
                "Each worker counts rate limits for itself. Run `flask mcp db upgrade` on a "
                "database, or set MCP_RATE_LIMIT_STORAGE to a shared storage."
            )

    def _has_table(self) -> bool:
        if not self.runtime.database.has_home:
            return False
        with self.runtime.database.own_transaction(read_only=True) as db:
            return not migrations.pending(db, self.name, table.STEPS)

    def _limited(self, step: Step, limits: Sequence[Any], call: Call) -> bytes:
        invocation = call.invocation
        # Each round of questions has its own allowance, so that asking does not use up the call's.
        rounds = sum(1 for fingerprint, _ in invocation.answers.values() if fingerprint)
        identity = call.requester.caller.identity
        key = digest(self.runtime.server.name, invocation.name, *identity, rounds)
        if refused := on_the_hub(self._count, limits, key, call.deadline.check()):
            wait = max(1, math.ceil(refused.seconds))
            raise LibraryError(
                f"This tool allows {refused.limit}. Try again in {wait} seconds.",
                code="RATE_LIMITED",
                retryable=True,
                details={"retry_after": wait},
            )
        return step(call)

    def _count(self, limits: Sequence[Any], key: str, seconds: float) -> Refused | None:
        database, is_chosen = self.runtime.database, self.runtime.settings.rate_limit_storage
        if not is_chosen and database.has_home and monotonic() > self._has_no_table_until:
            try:
                with database.own_transaction(seconds=seconds) as db:
                    return table.count(db, limits, key)
            except Exception as error:
                if not failures.is_missing_table(error):
                    raise
                self._has_no_table_until = monotonic() + _LOOK_AGAIN_AFTER
        return self._storage().count(limits, key)
