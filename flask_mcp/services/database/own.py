"""Transactions in which only the library's own statements run, and so need no guarding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flask_mcp.concurrency import on_the_hub
from flask_mcp.services.database import drivers
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.sources import Source
from flask_mcp.services.database.transaction import (
    MAX_DEAD_CONNECTIONS,
    Transaction,
    rows_and_count,
)
from flask_mcp.services.deadline import Deadline


@contextmanager
def own_transaction(
    source: Source, seconds: float, *, read_only: bool, is_one_script: bool = False
) -> Iterator[Transaction]:
    """It commits if the block ends well."""
    rules = Rules(Deadline(seconds), read_only, is_own=True, is_one_script=is_one_script)
    transaction = _OwnTransaction(source, rules)
    try:
        yield transaction
        transaction.commit()
    finally:
        transaction.close()


class _OwnTransaction(Transaction):
    def _own_statement(
        self, sql: str, parameters: Sequence[Any] | None, settings: Any, /
    ) -> tuple[list[Any], int]:
        return on_the_hub(self._on_a_live_connection, sql, parameters)

    def _on_a_live_connection(
        self, sql: str, parameters: Sequence[Any] | None
    ) -> tuple[list[Any], int]:
        """The first statement doubles as the ping. It leaves nothing, or may be repeated."""
        for _ in range(MAX_DEAD_CONNECTIONS):
            driver = self._begin()
            self._check_has_not_given_way()
            self.rules.deadline.check()
            try:
                cursor = driver.execute(sql, parameters)
            except Exception:
                self._check_has_not_given_way()
                if self._has_run or not driver.is_lost() or self._loan.lease.is_in_use:
                    raise
                self._release()
                self._forget_the_transaction()
            else:
                self._has_run = True
                return rows_and_count(cursor)
        raise drivers.ConnectionFailed("No connection of the pool is alive.")
