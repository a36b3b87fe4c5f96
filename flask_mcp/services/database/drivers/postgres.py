"""Transactions on PostgreSQL: all that its two drivers have in common."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

from flask_mcp import concurrency
from flask_mcp.services.database import statements
from flask_mcp.services.database.drivers import postgres_inquiry, postgres_state
from flask_mcp.services.database.drivers.base import (
    ConnectionFailed,
    Driver,
    Failure,
    OneStatement,
    shut_down,
)
from flask_mcp.services.database.drivers.postgres_lexer import bare
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.statements import Effect
from flask_mcp.services.database.watchdog import watchdog
from flask_mcp.services.deadline import Deadline

_IDLE, _ACTIVE, _IN_ERROR = 0, 1, 3  # libpq's transaction statuses
_FAILURES: dict[str, Failure] = {
    **dict.fromkeys(("40001", "40P01", "55P03"), "conflict"),
    **dict.fromkeys(("57014", "25P03"), "timeout"),
    **dict.fromkeys(("08", "57P", "53300"), "outage"),
    "25006": "read only",
    "42P01": "no table",
}
_MAY_LOCK_THE_SESSION = re.compile(r"advisory_lock|\b(?:CALL|DO)\s|\ASELECT\s+[\w.]+\(", re.I)
_APPS_LIMIT = "nullif(extract(epoch FROM current_setting('statement_timeout')::interval), 0)"
_CHOSEN = ", ".join(f"current_setting('{each}')" for each in postgres_state.CHOSEN)
_LOOK_AND_LIMIT = (
    f"SELECT pg_backend_pid(), txid_current_if_assigned(), {_APPS_LIMIT}::text, ARRAY[{_CHOSEN}], "
    f"set_config('statement_timeout', least(%(ms)d, {_APPS_LIMIT} * 1000)::int::text, true) || "
    "set_config('idle_in_transaction_session_timeout', (%(ms)d + 1000)::text, true)"
)

_used: WeakSet[Any] = WeakSet()
"""Those of our own connections on which a tool has run since their last reset."""
_usual_limits: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
"""The `statement_timeout` after a reset, for those of ours that are known to have no pooler."""


class Postgres(Driver):
    database = "postgresql"
    can_defer_commits = True
    holds_our_tables = True
    serves_hooks = False

    def __init__(self, connection: Any, deadline: Deadline, *, is_ours: bool = False) -> None:
        super().__init__(connection, deadline, is_ours=is_ours)
        self._was_autocommit = connection.autocommit
        self._encoding = connection.info.parameter_status("client_encoding")
        self._pid: int = connection.info.backend_pid
        self._can_reset = self._is_busy = False
        self._may_hold_locks = False
        self._limit = 0.0
        self._unsent = self._always = ""
        self._apps_limit = math.inf
        self._as_joined: Sequence[str] = ()
        self._leftovers = postgres_state.Leftovers()

    @classmethod
    def connect(cls, url: str, seconds: float) -> Any:
        defaults = {"connect_timeout": max(2, math.ceil(seconds)), "keepalives_idle": 30}
        start = partial(cls.open, defaults | cls.options_in(url))
        aside = partial(concurrency.aside, start)
        return cls.connect_through(start if cls.is_cooperative() else aside, seconds)

    @classmethod
    def connect_through(cls, connect: Callable[[], Any], seconds: float) -> Any:
        # libpq's own timeout is two seconds at least, and is ignored under a wait callback.
        silent = ConnectionFailed("The database did not answer the connection in time.")
        with concurrency.greenlet_timeout(seconds, silent):
            return connect()

    @classmethod
    def dedicate(cls, connection: Any) -> Any:
        connection.commit()
        connection.autocommit = True  # We then send BEGIN in one round trip with what follows it.
        return connection

    @staticmethod
    def failure_in_state(state: str, error: BaseException) -> Failure | None:
        if state == "25001" and "ISOLATION LEVEL" in str(error):
            return "late isolation"
        return _FAILURES.get(state) or _FAILURES.get(state[:3]) or _FAILURES.get(state[:2])

    @classmethod
    def waits_for_ever_in_c(cls) -> bool:
        return not cls.is_cooperative()

    def place(self) -> object:
        return *self._server(), self.connection.info.dbname, self.connection.info.user

    def begin(self, rules: Rules, savepoint: str | None, *, autocommit: bool = False) -> bool:
        script, self._limit = [], self.deadline.check()
        if self.connection in _used:
            script.append(postgres_state.RESET)
        if savepoint is None and self.connection.autocommit:
            if rules.is_own:
                self._begin_with_the_first_statement(script, rules)
                return False
            script.append("BEGIN")
        if rules.isolation:
            script.append(f"SET TRANSACTION ISOLATION LEVEL {rules.isolation}")
        if savepoint is not None:
            script.append(f"SAVEPOINT {savepoint}")
        if rules.read_only:
            script.append("SET TRANSACTION READ ONLY")
        # Each way ends in a query, after which the server refuses to make it READ WRITE again.
        if self.is_ours and savepoint is None and self.connection in _usual_limits:
            self._apps_limit, self._can_reset = _usual_limits[self.connection], True
            self.execute("; ".join([*script, *self._limits(), "SELECT"]))
            has_written = False
        else:
            has_written = self._look_and_limit(script, is_joining=savepoint is not None)
        _used.discard(self.connection)
        return has_written

    def commit(self, *, is_last: bool = False) -> None:
        self._leftovers.were_committed = True
        self._end("COMMIT", is_last)

    def rollback(self, *, is_last: bool = False) -> None:
        self._end("ROLLBACK", is_last)

    def set_savepoint(self, name: str, *, replacing: bool = False) -> None:
        self.execute(f"RELEASE SAVEPOINT {name}; " * replacing + f"SAVEPOINT {name}")

    def roll_back_to(self, name: str, *, release: bool = False) -> None:
        self.execute(f"ROLLBACK TO SAVEPOINT {name}" + f"; RELEASE SAVEPOINT {name}" * release)
        self._limit = math.inf  # The limit in force is now an older one.

    def hand_back(self, name: str) -> None:
        restore = ", ".join(f"set_config('{each}', %s, true)" for each in postgres_state.CHOSEN)
        self.execute(f"RELEASE SAVEPOINT {name}; SELECT {restore}", self._as_joined)

    def finish(self, *, keep_open: bool) -> None:
        while self._is_busy:  # Its greenlet was killed. Closing would wait on the same lock.
            concurrency.sleep(0.01)
        if self.connection.info.transaction_status == _ACTIVE:  # as in a COPY that nobody reads
            self.connection.close()
            return
        try:
            if not keep_open and self._must_end():
                self.rollback(is_last=True)
            self._clear_up(keep_open)
            if self.connection.autocommit != self._was_autocommit:
                self.connection.autocommit = self._was_autocommit
        except BaseException as error:
            self.connection.close()  # The server then rolls back, and no pool lends it again.
            if not self.is_own_error(error):
                raise

    def is_open(self) -> bool:
        return bool(self.connection.info.transaction_status != _IDLE)

    def is_aborted(self) -> bool:
        return bool(self.connection.info.transaction_status == _IN_ERROR)

    def is_lost(self) -> bool:
        return bool(self.connection.closed)

    def has_written(self) -> bool:
        return self.is_aborted() or self._row("SELECT txid_current_if_assigned()")[0] is not None

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Any:
        start, self._unsent = self._unsent, self._always
        cursor = self.wait_for(
            OneStatement(self.execute_in_place, self.connection, start + sql, parameters)
        )
        if start:
            _used.discard(self.connection)
        return cursor

    def effect_of(self, cursor: Any, query: Any, parameters: Any, rules: Rules) -> Effect:
        sql = self.as_text(cursor, query)
        effect = statements.effect_of(sql, bare, rules.read_only)
        if rules.read_only and effect.control is None:
            self._check_as_sent(self.as_sent(cursor, query, parameters) if parameters else sql)
        if self._can_reset:
            _used.add(self.connection)
            self._may_hold_locks |= bool(_MAY_LOCK_THE_SESSION.search(sql))
        elif not self.is_aborted():
            self._leftovers.notice(sql, self._rows)
        return effect

    def statement(self, run: Callable[[], Any]) -> Any:
        # statement_timeout counts from the start of each statement, so it must shrink as we go.
        left = self.deadline.check()
        is_stale = self._limit - left > min(1, self._limit / 10)
        if is_stale and left < self._apps_limit and not self.is_aborted():
            self._limit = left
            self.execute(self._limits()[0])
        return self.wait_for(run)

    def wait_for(self, run: Callable[[], Any]) -> Any:
        """Wait for the server without stopping a gevent worker."""
        if not concurrency.under_gevent() or self.is_cooperative():
            return run()
        hold = watchdog().hold(is_a_hook=self.serves_hooks) if self.has_writes_at_stake else 0
        return self._beside_greenlets(run, hold)

    def _beside_greenlets(self, run: Callable[[], Any], hold: float) -> Any:
        """On a native thread."""

        def work() -> Any:
            try:
                return run()
            finally:
                self._is_busy = False

        self._is_busy = True
        try:
            return concurrency.aside(work, hold)
        finally:
            if self._is_busy:  # The greenlet was killed. The thread must send nothing more.
                self.cut()

    @contextmanager
    def as_owner(self, settings: Sequence[str] | None) -> Iterator[None]:
        choose = "SELECT set_config('role', %s, true), set_config('search_path', %s, true)"
        chosen = self._row(postgres_state.ROLE_AND_PATH)
        if chosen == settings:
            yield
            return
        self.execute(choose, settings or (None, None))
        try:
            yield
        finally:
            if not (self.is_lost() or self.is_aborted()):  # Any rollback restores them too.
                self.execute(choose, chosen)

    def interrupt(self) -> None:
        with suppress(Exception):
            concurrency.aside(self.connection.cancel)  # It opens a socket, and blocks on it.

    def cut(self) -> None:
        shut_down(self.connection.fileno)

    @classmethod
    def in_the_way(cls, suspended: Sequence[Self], seconds: float) -> list[Self]:
        found = []
        for server in {each._server() for each in suspended}:
            here = {each._pid: each for each in suspended if each._server() == server}
            pids = postgres_inquiry.blockers(next(iter(here.values())), list(here), seconds)
            found += [here[pid] for pid in pids if pid in here]
        return found

    def give_way(self) -> None:
        # A backend that is busy, or waits for a lock, would not notice that its client has gone.
        if self.connection.info.transaction_status == _ACTIVE:
            with suppress(Exception):
                postgres_inquiry.terminate(self, self._pid)
        self.cut()

    # What each of the two drivers fills in

    @staticmethod
    def options_in(url: str) -> dict[str, Any]:
        raise NotImplementedError

    @staticmethod
    def open(options: dict[str, Any]) -> Any:
        """A connection in autocommit mode."""
        raise NotImplementedError

    @staticmethod
    def execute_in_place(connection: Any, sql: str, parameters: Sequence[Any] | None) -> Any:
        """Run a script on a plain cursor, whatever the app's are. Its rows are the last query's."""
        raise NotImplementedError

    @staticmethod
    def is_cooperative() -> bool:
        """Whether the driver lets other greenlets run by itself."""
        raise NotImplementedError

    @staticmethod
    def is_own_error(error: BaseException) -> bool:
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """What another connection like this one is opened with."""
        raise NotImplementedError

    def as_text(self, cursor: Any, query: Any) -> str:
        raise NotImplementedError

    def as_sent(self, cursor: Any, query: Any, parameters: Any) -> str:
        """The statement as the server will get it, with any parameters that the client fills in."""
        raise NotImplementedError

    def take_notifications(self) -> bool:
        """Whether a NOTIFY has arrived since this was last asked."""
        raise NotImplementedError

    def _end_through_driver(self, command: str) -> None:
        self.execute(command)

    def _must_end(self) -> bool:
        return self.is_open()

    def _begin_with_the_first_statement(self, script: list[str], rules: Rules) -> None:
        """For the library's own work. Queries alone need no transaction at all."""
        limit, idle = self._limits()
        script += [limit] if rules.read_only or rules.is_one_script else ["BEGIN", limit, idle]
        self._unsent, self._always = "; ".join([*script, ""]), f"{limit}; " * rules.read_only

    def _limits(self) -> tuple[str, str]:
        """The SQL that limits each statement, and the SQL that limits the pauses between them."""
        return (
            f"SET LOCAL statement_timeout = {math.ceil(min(self._limit, self._apps_limit) * 1000)}",
            f"SET LOCAL idle_in_transaction_session_timeout = {math.ceil(self._limit + 1) * 1000}",
        )

    def _look_and_limit(self, script: list[str], *, is_joining: bool) -> bool:
        """End the script with the limits, of which the app's stays if it is stricter.

        Says whether the transaction had written before.
        """
        row = self._row(
            "; ".join([*script, _LOOK_AND_LIMIT % {"ms": math.ceil(self._limit * 1000)}])
        )
        self._pid, written, apps_limit, self._as_joined = row[:4]
        self._apps_limit = float(apps_limit or math.inf)
        # Behind a pooler, the session is other clients' too. Its key names no real backend.
        self._can_reset = self.is_ours and self._pid == self.connection.info.backend_pid
        if self._can_reset and not is_joining:
            _usual_limits[self.connection] = self._apps_limit
        self._leftovers.distrusts_values |= is_joining
        return written is not None

    def _check_as_sent(self, sql: str) -> None:
        """An agent that writes the query and its parameters can end a quote with one of those."""
        if ";" not in sql or not statements.may_be_control(sql):
            return
        status = self.connection.info.parameter_status
        if (status("standard_conforming_strings"), status("client_encoding")) != (
            "on",
            self._encoding,
        ):
            raise statements.not_read_only()  # The server would not read its quotes as we do.
        if statements.effect_of(sql, bare, True).control is not None:
            raise statements.not_read_only()

    def _end(self, command: str, is_last: bool) -> None:
        self.has_writes_at_stake = False
        if is_last and self._leftovers.are_possible:
            self.execute(f"{command} AND CHAIN")  # so that a pooler keeps us on this backend
        else:
            self._end_through_driver(command)

    def _clear_up(self, keep_open: bool) -> None:
        if self._may_hold_locks:  # The rest of the reset can wait for the next BEGIN.
            self.execute("SELECT pg_advisory_unlock_all()")
        if self._leftovers.are_possible:
            self.is_spoiled = not self._leftovers.clear(self._rows)
            if not keep_open and self._must_end():
                self._end_through_driver("COMMIT")

    def _rows(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        cursor = self.execute(sql, parameters)
        return [] if cursor.description is None else list(cursor.fetchall())

    def _row(self, sql: str) -> Any:
        return self.execute(sql).fetchone()

    def _server(self) -> tuple[Any, ...]:
        return self.connection.info.host, self.connection.info.port
