"""What works alike on threads and on greenlets."""

import _thread
import os
import select
import selectors
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

T = TypeVar("T")

_is_patched = False


class Task(Protocol):
    def join(self, timeout: float | None = None) -> object: ...


class PerProcess(Generic[T]):
    """A value made on first use in each process.

    A forked worker keeps the parent's value untouched, so it closes none of its connections.
    """

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        self._made: dict[int, T] = {}

    def __call__(self) -> T:
        pid = os.getpid()
        if pid not in self._made:
            self._made.setdefault(pid, self._factory())
        return self._made[pid]


class shared_property(cached_property[T]):
    """Threads that are the first to ask at the same time all get one and the same value."""

    if not TYPE_CHECKING:  # The types stay those of `cached_property`.

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def under_gevent() -> bool:
    global _is_patched  # It is asked many times a call, and a patch is never undone.
    if not _is_patched and (monkey := sys.modules.get("gevent.monkey")) is not None:
        _is_patched = bool(monkey.is_module_patched("socket"))
    return _is_patched


def spawn(work: Callable[[], object]) -> Task:
    """Run `work` beside the caller, on a greenlet or a thread."""
    if under_gevent():
        import gevent

        return gevent.spawn(work)
    thread = threading.Thread(target=work, name="flask-mcp", daemon=True)
    thread.start()
    return thread


def native_lock() -> _thread.LockType:
    """Waiting for it stops the whole thread, also under gevent."""
    return unpatched("allocate_lock")() if under_gevent() else threading.Lock()


def brief_lock(*, reentrant: bool = False) -> AbstractContextManager[object]:
    """For a block that never waits. gevent's own locks are written in Python, and slower."""
    return _thread.RLock() if reentrant else native_lock()  # gevent leaves the first alone.


def reentrant_lock() -> AbstractContextManager[object]:
    """Under gevent, `threading`'s is written in Python, and takes several times as long."""
    if not under_gevent():
        return threading.RLock()
    import gevent.lock

    return gevent.lock.RLock()


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def give_way() -> None:
    """Let other greenlets run. Threads take turns without being asked."""
    if under_gevent():
        import gevent

        gevent.sleep(0)


def greenlet_timeout(seconds: float, error: Exception) -> AbstractContextManager[object]:
    """Raise `error` in a greenlet that waits too long. Does nothing on threads."""
    if not under_gevent():
        return nullcontext()
    import gevent

    return gevent.Timeout(seconds, error)


def wait_for_socket(
    descriptor: int, *, writing: bool = False, seconds: float | None = None
) -> None:
    """Wait until a socket is ready, or the time is up."""
    if not under_gevent():
        with selectors.DefaultSelector() as selector:
            selector.register(
                descriptor, selectors.EVENT_WRITE if writing else selectors.EVENT_READ
            )
            selector.select(seconds)
        return
    sockets = sys.modules["gevent.socket"]
    wait = sockets.wait_write if writing else sockets.wait_read
    if seconds is None:
        wait(descriptor)
        return
    with suppress(TimeoutError):
        wait(descriptor, seconds)


def hold_for_socket(descriptor: int, seconds: float) -> bool:
    """Wait for something to read, and let no greenlet run meanwhile. Says whether it came."""
    poller = unpatched("poll", "select")()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


@cache
def unpatched(name: str, module: str = "_thread") -> Any:
    """A name of the standard library as it was before gevent patched it."""
    from gevent.monkey import get_original

    return get_original(module, name)
