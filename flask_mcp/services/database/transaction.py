"""One call's work on one connection."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from flask_mcp.concurrency import on_the_hub, reentrant_lock, way_to_the_hub
from flask_mcp.services.database import drivers, failures, statements
from flask_mcp.services.database.drivers import Driver
from flask_mcp.services.database.guard import ConnectionGuard
from flask_mcp.services.database.loan import Loan
from flask_mcp.services.database.rules import Rules
from flask_mcp.services.database.sources import Source, nowhere

T = TypeVar("T")
P = ParamSpec("P")

MAX_DEAD_CONNECTIONS = 100  # After a restart, every connection of a pool is dead.
_CHECKPOINT = "flask_mcp_checkpoint"
_NO_LOCK = nullcontext()


class Observer:
    """Hears what the tool does with a transaction."""

    def commit_was_put_off(self, transaction: "Transaction") -> None: ...
    def is_about_to_commit(self, transaction: "Transaction") -> None: ...
    def committed(self, transaction: "Transaction", has_written: bool) -> None: ...
    def has_undone_writes(self) -> None: ...


_NOBODY = Observer()


def _in_turn(
    method: Callable[Concatenate["Transaction", P], T],
) -> Callable[Concatenate["Transaction", P], T]:
    """A tool's threads take turns, and under gevent all work is done by the request's greenlet."""

    @wraps(method)
    def run(self: "Transaction", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if way_to_the_hub():
            return on_the_hub(partial(run, self, *args, **kwargs))
        with self._turn:
            return method(self, *args, **kwargs)

    return run


class Transaction:
    """Joins the transaction that is open on a connection, or begins one, and adds the rules to it.

    The tool only asks for a commit or a rollback. In an atomic call, a commit then marks a point
    and a rollback returns to the last one. So old code behaves as it always did, yet nothing stays
    before `commit`. A read-only call's work is never committed at all.
    """

    autocommit = False
    """Whether each write is to be committed at once, as Django expects."""
    is_settling = False
    """The tool has returned. What an ORM now asks for is left to `commit` and `close`."""
    is_safe_to_repeat = False
    can_stay_open = stays_open = False
    """Whether the app goes on with the transaction after a read-only call."""
    was_asked_to_commit = False
    may_have_written = False
    """Since the last real commit."""
    writing_statements = 0

    on_write: Callable[[], None] | None = None

    _driver: Driver | None = None
    _failure: BaseException | None = None
    _has_ended = False
    _has_begun = False
    _start: str | None = None  # the savepoint at which we joined an open transaction
    _found_writes = False
    _has_checkpoint = False
    _has_run = _has_changed = False  # since the last checkpoint

    def __init__(self, source: Source, rules: Rules, observer: Observer = _NOBODY) -> None:
        self.rules = rules
        self._source = source
        self._observer = observer
        self._turn = reentrant_lock()
        self._guard: ConnectionGuard | None = None
        self._loan = Loan(rules.deadline)

    @property
    def guard(self) -> ConnectionGuard:
        self._guard = self._guard or ConnectionGuard(self)
        return self._guard

    @property
    def driver(self) -> Driver:
        """Takes the connection if need be, but sends nothing."""
        return self._driver if self._driver is not None else self._borrow()

    @property
    def is_in_use(self) -> bool:
        return self._driver is not None

    @property
    def has_changed(self) -> bool:
        """Whether the tool seems to have written since it last asked for a commit."""
        return self._has_changed

    @property
    def is_atomic(self) -> bool:
        rules = self.rules
        return rules.read_only or (rules.atomic and self.driver.can_defer_commits)

    @_in_turn
    def begin(self) -> Driver:
        """Put the rules in force, once for each real transaction."""
        return self._begin()

    # What the tool does, through the guard

    @_in_turn
    def run_sql(self, cursor: Any, query: Any, rows: Any, run: Callable[[], Any]) -> Any:
        driver = self._begin()
        for parameters in (rows if self.rules.read_only else None) or [None]:
            control, may_write = driver.effect_of(cursor, query, parameters, self.rules)
        if control == "commit":
            return self.ask_to_commit()
        if control == "rollback":
            return self.ask_to_roll_back()
        if control == "begin" or (control is not None and self.choose_isolation(control)):
            return None
        return self._autocommitted(run, may_write) if self.autocommit else self._run(run, may_write)

    @_in_turn
    def ask_to_commit(self) -> None:
        if self.is_settling or self._driver is None:
            self._has_changed = False
            return
        if self.is_atomic:
            self.checkpoint()
            self.was_asked_to_commit = True
            self._observer.commit_was_put_off(self)
        else:
            self.rules.deadline.check()
            self.commit_now(False, True)

    @_in_turn
    def ask_to_roll_back(self) -> None:
        """Go back to the last commit. What hooks only set, such as a role, stays in force."""
        driver = self._driver
        if self.is_settling or driver is None or self._failure or driver.is_lost():
            return
        if self._has_changed:
            self._observer.has_undone_writes()
        try:
            self._roll_back(driver)
        except BaseException as error:
            self._failure = error
            raise
        self._has_run = self._has_changed = False

    @_in_turn
    def choose_isolation(self, level: str) -> bool:
        """Says whether that was still possible."""
        if self._has_run or self._has_checkpoint or (self._start and self._has_begun):
            return False
        if self._has_begun:
            self.driver.rollback()
            self._forget_the_transaction()
        self.rules = self.rules._replace(isolation=level)
        return True

    def expect_unseen_statements(self) -> None:
        can_be_asked = self.begin().database == "postgresql"
        self._has_run = self._has_changed = True
        self.may_have_written |= not (can_be_asked or self.rules.read_only)

    @_in_turn
    def set_autocommit(self, is_on: bool) -> None:
        self._end_autocommitted_reads()
        self.autocommit = is_on

    def set_for_now(self, name: str, value: Any) -> None:
        """Set an attribute of the connection, until the call ends."""
        self._loan.set_for_now(self.driver.connection, name, value)

    # What the library does

    @_in_turn
    def _own_statement(
        self, sql: str, parameters: Sequence[Any] | None, settings: Any
    ) -> tuple[list[Any], int]:
        driver, settings = self._begin(), settings or self._loan.lease.owner_settings
        # The role that the app chose has no grants on our tables, and should need none.
        is_plain = settings is None and not self.rules.on_begin
        with _NO_LOCK if is_plain else driver.as_owner(settings and settings()):
            may_write = statements.may_write(sql)
            cursor = self._run(lambda: driver.execute(sql, parameters), may_write, direct=True)
            return rows_and_count(cursor)

    def query(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        """The rows, if any, of a statement on the library's own tables."""
        return self._own_statement(sql, parameters, None)[0]

    def change(
        self,
        sql: str,
        parameters: Sequence[Any] | None = None,
        as_owner: Sequence[str] | None = None,
    ) -> int:
        """The number of rows that a statement on the library's own tables changed.

        `as_owner` has the role and the search path for it, if the source does not know them.
        """
        return self._own_statement(sql, parameters, as_owner and (lambda: as_owner))[1]

    @_in_turn
    def checkpoint(self) -> None:
        """Keep what was done so far from the tool's next rollback."""
        if self._has_run and self.driver.can_defer_commits:
            self._check_is_sound()
            self.driver.set_savepoint(_CHECKPOINT, replacing=self._has_checkpoint)
            self._has_checkpoint, self._has_run, self._has_changed = True, False, False

    @_in_turn
    def check_can_commit(self) -> None:
        if self._driver is not None:
            self._check_is_sound()

    @_in_turn
    def commit_now(self, is_last: bool, tell: bool) -> None:
        """The real commit. With `tell`, the observer learns whether it kept any write."""
        if (driver := self._driver) is None:
            return
        self._check_is_sound()
        if self.rules.read_only:
            self._end_read_only(driver)
            return
        has_written = self.may_have_written or bool(tell and self._has_run and driver.has_written())
        self._observer.is_about_to_commit(self)
        self._send_commit(driver, is_last)
        self._observer.committed(self, has_written)

    def commit(self) -> None:
        self.commit_now(True, False)

    def close(self) -> None:
        """Roll back unless committed, and give the connection back."""
        self.is_settling = self._has_ended = True
        self._release()
        # These would be cycles.
        self._guard, self._observer, self._source, self.on_write = None, _NOBODY, nowhere, None

    # Beginning

    @_in_turn
    def _borrow(self) -> Driver:
        if self._has_ended:
            raise RuntimeError("This connection belonged to a call that has ended.")
        if self._driver is None:
            self._driver = self._loan.take(self._source)
        return self._driver

    def _begin(self) -> Driver:
        if self._failure is not None:
            raise self._failure
        if self._has_begun and self._driver is not None:
            return self._driver
        try:
            driver = self._begin_on_a_live_connection()
            self._has_begun = True
            self._run_on_begin()
        except BaseException as error:
            # A tool that catches this must not get a connection that `on_begin` never saw.
            self._failure = None if self._has_ended else error
            raise
        return driver

    def _begin_on_a_live_connection(self) -> Driver:
        """BEGIN doubles as the ping. A connection that nobody has seen yet can be replaced."""
        for _ in range(MAX_DEAD_CONNECTIONS):
            is_unseen = self._driver is None
            driver = self.driver
            try:
                self._send_begin(driver)
                return driver
            except Exception:
                if not (is_unseen and driver.is_lost()) or self._loan.lease.is_in_use:
                    raise
            self._release()
        raise drivers.ConnectionFailed("No connection of the pool is alive.")

    def _send_begin(self, driver: Driver) -> None:
        lease, rules = self._loan.lease, self.rules
        if not (lease.is_in_use or lease.is_enclosed):
            driver.drop_idle_transaction()
        # A name that no SQL can know, as releasing it would lift the read-only rule.
        is_joining = lease.is_enclosed or driver.is_open()
        start = f"flask_mcp_{secrets.token_hex(6)}" if is_joining else None
        if lease.is_enclosed:
            rules = rules._replace(isolation=None)
        self._found_writes = driver.begin(rules, start, autocommit=self.autocommit)
        driver.has_writes_at_stake, self._start = self._found_writes, start

    def _run_on_begin(self) -> None:
        autocommit, self.autocommit = self.autocommit, False
        before = self._has_run, self._has_changed, self.may_have_written
        try:
            for hook in self.rules.on_begin:
                hook(self.guard, self.rules.user)
        finally:
            self.autocommit = autocommit
        self._has_run, self._has_changed, self.may_have_written = before

    # Running

    def _run(self, statement: Callable[[], T], may_write: bool, *, direct: bool = False) -> T:
        driver = self.driver
        self._check_has_not_given_way()
        self._has_run = True
        if may_write and not self.rules.read_only:
            self._has_changed = self.may_have_written = driver.has_writes_at_stake = True
            self.writing_statements += 1
            if self.on_write is not None:
                self.on_write()
        try:
            result: T = statement() if direct else driver.statement(statement)
        except Exception as error:
            self._check_has_not_given_way()
            if driver.is_open() is False:  # The server rolled all of it back.
                self._failure = error if self.is_atomic else None
                self._forget_the_transaction()
            raise
        if driver.is_open() is False:
            self._check_has_not_given_way()
            self._was_committed_by_a_statement()
        return result

    def _autocommitted(self, statement: Callable[[], T], may_write: bool) -> T:
        if may_write and self._end_autocommitted_reads():
            self._begin()
        try:
            result = self._run(statement, may_write)
        except Exception:
            self.ask_to_roll_back()
            raise
        if may_write and self._has_begun:
            self.commit_now(False, True)
        return result

    def _end_autocommitted_reads(self) -> bool:
        """They share a transaction, with which a later rollback would take their held cursors."""
        if must_end := self.autocommit and self._has_run:
            self.commit_now(False, True)
        return must_end

    def _was_committed_by_a_statement(self) -> None:
        self._observer.committed(self, self.may_have_written)
        self._forget_the_transaction()
        if self.is_atomic:
            self._failure = RuntimeError(
                "A statement ended the call's transaction. Leave COMMIT and ROLLBACK out of "
                "SQL scripts: the library ends the transaction when the tool returns."
            )
            raise self._failure

    def _check_has_not_given_way(self) -> None:
        if self._loan.watch.gave_way:
            self._failure = failures.gave_way()
            raise self._failure

    def _check_is_sound(self) -> None:
        self._check_has_not_given_way()
        if self._failure is not None:
            raise self._failure
        if self.driver.is_lost():
            raise drivers.ConnectionFailed("The connection was lost before the commit.")
        if self.driver.is_aborted():
            # PostgreSQL would answer a COMMIT with a silent rollback.
            raise RuntimeError(
                "The tool caught a database error and went on, but the error had aborted its "
                "transaction. Let it propagate, or use a savepoint."
            )

    # Ending

    def _roll_back(self, driver: Driver) -> None:
        if self._has_checkpoint:
            if self._has_run:
                driver.roll_back_to(_CHECKPOINT)
            return
        if self._loan.lease.is_enclosed or not self._must_undo_the_hooks_too(driver):
            if not self._has_run:
                return
            if self._start:
                self._rewind(driver)
                return
        driver.rollback()
        self._forget_the_transaction()

    def _must_undo_the_hooks_too(self, driver: Driver) -> bool:
        """As in a view, a rollback takes with it what the app wrote earlier and did not commit."""
        if self.was_asked_to_commit:
            return False
        if self._has_begun:
            return self._found_writes
        return driver.is_open() is not False and driver.has_written() is not False

    def _rewind(self, driver: Driver) -> None:
        if self._start:
            driver.roll_back_to(self._start, release=True)
        self._start, self._has_begun, self._has_checkpoint = None, False, False
        self.may_have_written = False

    def _end_read_only(self, driver: Driver) -> None:
        """Undo the tool's part, whatever it was. What the app did before it stays the app's."""
        if self._has_begun and not self._start:
            return
        self._rewind(driver)
        if self._loan.lease.is_enclosed:
            return
        if self.was_asked_to_commit or not self._loan.lease.is_in_use:
            self._send_commit(driver, True)
        else:
            self.stays_open = self.can_stay_open

    def _send_commit(self, driver: Driver, is_last: bool) -> None:
        self._loan.watch.allow_ending()
        self._check_has_not_given_way()
        try:
            if not self._loan.lease.is_enclosed:
                if driver.is_open() is not False:
                    driver.commit(is_last=is_last)
            elif self._start:
                driver.hand_back(self._start)
        except Exception as error:
            if driver.is_lost():
                self._failure = failures.OutcomeUnknown(self.is_safe_to_repeat)
                raise self._failure from error
            if driver.is_open() is False:
                self._forget_the_transaction()
            raise
        finally:
            self._loan.watch.resume()
        self._forget_the_transaction()

    def _forget_the_transaction(self) -> None:
        self._start = None
        self._has_begun = self._has_checkpoint = self._found_writes = False
        self._has_run = self._has_changed = self.may_have_written = False

    @_in_turn
    def _release(self) -> None:
        if self._driver is not None:
            self._driver = None
            self._loan.give_back(self._leave_as_lent)

    def _leave_as_lent(self, driver: Driver) -> None:
        is_enclosed = self._loan.lease.is_enclosed
        if is_enclosed and not driver.is_lost():
            self._rewind(driver)
        driver.finish(keep_open=self.stays_open or is_enclosed)


def rows_and_count(cursor: Any) -> tuple[list[Any], int]:
    return [] if cursor.description is None else list(cursor.fetchall()), cursor.rowcount
