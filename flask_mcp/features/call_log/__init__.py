"""The stored log of calls, for `MCP_CALL_LOG`."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import partial

from flask_mcp.call.feature import Feature, Step
from flask_mcp.call.invocation import Outcome
from flask_mcp.call.records import Ending
from flask_mcp.call.runtime import Runtime
from flask_mcp.call.state import Call
from flask_mcp.concurrency import PerProcess
from flask_mcp.definitions.operations import Operation
from flask_mcp.features.call_log import table
from flask_mcp.features.call_log.batches import Batches
from flask_mcp.features.call_log.commands import logs
from flask_mcp.features.call_log.trail import Trail
from flask_mcp.services.database import migrations, sources
from flask_mcp.services.database.transaction import Transaction

_STRANGERS_A_MINUTE = 60  # Anyone can send a bad token, and must not fill the table with that.
_NO_HOME = f"MCP_CALL_LOG is on, but nothing is stored. {sources.NEEDS_A_HOME}"


class CallLog(Feature):
    """A write's record is part of that write's commit. All others are written in batches."""

    name = "call_log"
    commands = (logs,)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.batches = PerProcess(partial(Batches, runtime.logger, runtime.settings.timeout))
        self._strangers = (0, 0)  # the minute, and how many it has had

    def recent(self, user_id: str, tenant: str | None, limit: int) -> list[table.Row]:
        """One user's last calls, newest first. Empty if the log is off."""
        if not (self.runtime.settings.call_log and self.runtime.database.has_home):
            return []
        query = table.Query(self.runtime, user=user_id, tenant=tenant or "")
        with self.runtime.database.own_transaction(read_only=True) as db:
            return table.last(db, query, limit)[::-1]

    def wrap(self, operation: Operation, step: Step) -> Step:
        is_logged = self.runtime.settings.call_log and operation.phase != "start"
        return partial(self._trailed, step) if is_logged else step

    def is_listening(self, ending: Ending) -> bool:
        return self.runtime.settings.call_log

    def call_finished(self, ending: Ending) -> None:
        ending.requester.logger.overhear = None
        trail = ending.requester.notes.get(CallLog) or Trail()
        if not self.runtime.database.has_home:
            self.runtime.say_once(_NO_HOME, logging.ERROR)
        elif not (trail.is_stored_as(ending.outcome.label) or self._is_one_too_many(ending)):
            self._write(trail.row(ending.record))

    def tables(self) -> Sequence[migrations.Step]:
        return table.STEPS

    def needs_tables(self) -> bool:
        return self.runtime.settings.call_log

    def prune(self, db: Transaction) -> int:
        return table.prune(db, self.runtime.settings.call_log_ttl)

    def errors(self) -> Iterator[str]:
        if self.runtime.settings.call_log and not self.runtime.database.has_home:
            yield _NO_HOME

    def _trailed(self, step: Step, call: Call) -> bytes:
        trail = call.requester.notes.setdefault(CallLog, Trail())
        call.requester.logger.overhear = trail.add_line
        if call.operation.read_only:
            return step(call)
        call.work.before_commit = [partial(self._store_with_the_write, call, trail)]
        try:
            return step(call)
        finally:
            call.work.before_commit = ()  # It would be a cycle.

    def _store_with_the_write(self, call: Call, trail: Trail, db: Transaction) -> None:
        database, is_last = self.runtime.database, call.work.is_settling
        if (trail.stored is None or is_last) and not call.is_replay and database.is_at_home(db):
            # After a commit() of a tool that is not atomic, the worker may yet die.
            label = "ok" if is_last else "unfinished"
            if not (is_last and trail.is_stored_as(label)):
                ending = Ending(self.runtime, call.invocation, call.requester, Outcome(label))
                table.write(db, [trail.row(ending.record)], database.home_place[1])
                trail.note_stored(label)

    def _is_one_too_many(self, ending: Ending) -> bool:
        if ending.outcome.label != "refused" or ending.invocation.user_id is not None:
            return False
        minute, (last, count) = int(time.time() / 60), self._strangers
        self._strangers = (minute, count + 1 if minute == last else 1)
        return self._strangers[1] > _STRANGERS_A_MINUTE

    def _write(self, row: table.Row) -> None:
        database = self.runtime.database
        shared, address = database.home(shared=True), database.home_address
        if address is not None and not address.is_in_memory and database.home() is shared:
            self.batches().add(shared, row)
            return
        # The app's own connection, as in a test that rolls back, is not for another thread.
        with database.own_transaction() as db:
            table.write(db, [row])
