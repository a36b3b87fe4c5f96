"""Django's ORM. All use of Django's private names is here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections

from flask_mcp.concurrency import on_the_hub, outside_any_loop
from flask_mcp.definitions.settings import Settings
from flask_mcp.services.database import drivers, sources
from flask_mcp.services.database.drivers import Driver
from flask_mcp.services.database.orms.owner import owner_settings
from flask_mcp.services.database.sources import Address, Lease, Source
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.database.work import UnitOfWork, active_work


class Django:
    def __init__(self, settings: Settings) -> None:
        self._pool = sources.pooled(self.address(), settings, is_ours=False)
        self.owner_settings = owner_settings(self._pool, settings)
        if not isinstance(connections._connections, _Connections):
            connections._connections = _Connections(connections._connections)

    @staticmethod
    def is_set_up() -> bool:
        return bool(apps.ready and connections[DEFAULT_DB_ALIAS].vendor != "unknown")

    def address(self) -> Address:
        wrapper = connections[DEFAULT_DB_ALIAS]
        file = str(wrapper.settings_dict["NAME"]) if wrapper.vendor == "sqlite" else None
        return Address(
            _driver_of(wrapper),
            partial(_connect, wrapper),
            sources.name_of(wrapper.settings_dict["NAME"]),
            file,
        )

    def drivers(self) -> Sequence[type[Driver]]:
        return [_driver_of(each) for each in connections.all() if each.vendor != "unknown"]

    def home(self, *, shared: bool) -> Source:
        wrapper = connections[DEFAULT_DB_ALIAS]
        if not shared and wrapper.atomic_blocks and wrapper.atomic_blocks[0]._from_testcase:
            return sources.inside(wrapper.connection)
        return self._pool

    def stay(self) -> "DjangoStay":
        return DjangoStay(self)


class DjangoStay:
    """Does what Django does around a request, as an MCP request never enters it."""

    def __init__(self, orm: Django) -> None:
        self.orm = orm
        self.wrappers = {alias: connections[alias] for alias in connections}
        self.joined: DjangoLink | None = None
        for wrapper in self.wrappers.values():
            _close_if_old(wrapper)
            wrapper.inc_thread_sharing()

    def choose_isolation(self, level: str) -> None:
        """Before a call, Django has no transaction open."""

    def wait_as(self, user: object) -> bool:
        return True

    def capture(self) -> None:
        pass

    def can_change_threads(self) -> bool:
        return True

    def kept_open(self) -> AbstractContextManager[None]:
        return nullcontext()

    def link(self, work: UnitOfWork) -> "DjangoLink":
        return DjangoLink(self, work)

    def end(self) -> None:
        for wrapper in self.wrappers.values():
            _close_if_old(wrapper)
            wrapper.dec_thread_sharing()


class DjangoLink:
    """An atomic call is Django's outermost atomic block. In any other, Django commits as usual."""

    def __init__(self, stay: DjangoStay, work: UnitOfWork) -> None:
        self.orm = stay.orm
        self._stay = stay
        self._work = work
        self._transactions: dict[str, Transaction] = {}
        self._atomic: list[Any] = []
        self._not_rolled_back: set[object] = set()

    def join(self) -> None:
        self._stay.joined = self

    def main(self) -> Transaction:
        return self.take(DEFAULT_DB_ALIAS)

    def take(self, alias: str) -> Transaction:
        if alias not in self._transactions:
            on_the_hub(self._take, alias)
        return self._transactions[alias]

    def flush(self) -> None:
        pass

    def prepare(self) -> None:
        for wrapper in self._atomic:
            if wrapper.needs_rollback:
                raise RuntimeError(
                    "The tool caught a database error and went on, but Django has marked its "
                    "transaction for rollback. Let the error propagate, or use transaction.atomic."
                )
            self._not_rolled_back.update(each[1] for each in wrapper.run_on_commit)

    def settle(self) -> None:
        self._stay.joined = None

    def leave(self) -> None:
        self._transactions.clear()

    def _on_commit(self, wrapper: Any, func: Callable[[], object], robust: bool = False) -> None:
        """Django tracks which savepoints the callback is in. We keep its place among the others."""
        type(wrapper).on_commit(wrapper, callback := partial(func))
        kept = self._not_rolled_back
        self._work.after_commit(lambda: callback in kept and callback())

    def _take(self, alias: str) -> None:
        wrapper = self._stay.wrappers[alias]
        transaction = self._work.enlist(partial(self._lend, alias, wrapper))
        if self._transactions.setdefault(alias, transaction) is transaction:
            try:
                transaction.driver  # noqa: B018  Taking it puts the guard in place.
            except BaseException:
                del self._transactions[alias]
                raise

    def _lend(self, alias: str, wrapper: Any, deadline: object) -> Lease:
        outside_any_loop(partial(_connect_if_needed, wrapper))
        transaction, raw, undo = self._transactions[alias], wrapper.connection, ExitStack()
        is_enclosed, driver = wrapper.in_atomic_block, drivers.for_connection(raw)
        if not driver.can_defer_commits and wrapper.autocommit:
            wrapper._set_autocommit(False)  # We cannot say BEGIN to it.
            undo.callback(wrapper._set_autocommit, True)
        rules, switch = transaction.rules, transaction.set_autocommit
        stand_ins: dict[str, Any] = {"connection": transaction.guard, "close": _stay_open}
        if is_enclosed:
            stand_ins["needs_rollback"] = wrapper.needs_rollback
        elif rules.read_only or (rules.atomic and driver.can_defer_commits):
            stand_ins |= _in_an_atomic_block() | {"on_commit": partial(self._on_commit, wrapper)}
            self._atomic.append(wrapper)
            transaction.on_write = self._work.owe_a_commit  # In a view, each write is a commit.
        else:
            stand_ins["_set_autocommit"], transaction.autocommit = switch, wrapper.autocommit
            if wrapper.vendor == "sqlite":
                stand_ins["_start_transaction_under_autocommit"] = partial(switch, False)
        undo.callback(_stand_in(wrapper, stand_ins))
        is_ours = alias == DEFAULT_DB_ALIAS and wrapper.vendor == "postgresql"
        return Lease(
            raw,
            partial(_give_back, wrapper, undo),
            is_in_use=is_enclosed or not wrapper.settings_dict["AUTOCOMMIT"],
            is_enclosed=is_enclosed,
            owner_settings=self.orm.owner_settings if is_ours else None,
        )


class _Connections:
    """Gives a call's connections to every thread that works for that call."""

    def __init__(self, usual: Any) -> None:
        vars(self)["_usual"] = usual

    def __getattr__(self, alias: str) -> Any:
        if (work := active_work.get()) is not None:
            for stay in work.visit.stays:
                if isinstance(stay, DjangoStay) and (wrapper := stay.wrappers.get(alias)):
                    if stay.joined is not None and wrapper.vendor != "unknown":
                        stay.joined.take(alias)
                    return wrapper
        return getattr(self._usual, alias)

    def __setattr__(self, alias: str, wrapper: Any) -> None:
        setattr(self._usual, alias, wrapper)

    def __delattr__(self, alias: str) -> None:
        delattr(self._usual, alias)


def _in_an_atomic_block() -> dict[str, Any]:
    """With no block on record, so that the app's own may be `durable`."""
    lists: dict[str, Any] = {"savepoint_ids": [], "atomic_blocks": [], "run_on_commit": []}
    return lists | {"in_atomic_block": True, "autocommit": False, "needs_rollback": False}


def _stand_in(wrapper: Any, stand_ins: dict[str, Any]) -> Callable[[], None]:
    attributes = vars(wrapper)
    usual = {name: attributes[name] for name in stand_ins.keys() & attributes.keys()}
    attributes.update(stand_ins)

    def restore() -> None:
        for name in stand_ins:
            del attributes[name]
        attributes.update(usual)

    return restore


def _give_back(wrapper: Any, undo: ExitStack, is_fit: bool) -> None:
    undo.close()
    if not is_fit and not wrapper.in_atomic_block:
        outside_any_loop(wrapper.close)


def _connect_if_needed(wrapper: Any) -> None:
    wrapper.close_if_health_check_failed()
    wrapper.ensure_connection()


def _close_if_old(wrapper: Any) -> None:
    if not wrapper.in_atomic_block:  # That is a test's, which Django's own client spares too.
        wrapper.close_if_unusable_or_obsolete()


def _stay_open() -> None:
    pass


def _driver_of(wrapper: Any) -> type[Driver]:
    return drivers.named(wrapper.Database.__name__)


def _connect(usual: Any, seconds: float) -> Any:
    def connect() -> Any:
        wrapper = usual.copy()
        wrapper.settings_dict["OPTIONS"].pop("pool", None)
        wrapper.connect()
        return driver.dedicate(wrapper.connection)

    driver = _driver_of(usual)
    return outside_any_loop(partial(driver.connect_through, connect, seconds))
