"""Threads, greenlets and event loops. The only package that knows of gevent.

Locks, threads and `sleep` are looked up when they are used, never at import: with `--preload`,
gunicorn imports the app first and lets gevent patch the standard library afterwards.
"""

from flask_mcp.concurrency.basics import (
    PerProcess,
    brief_lock,
    give_way,
    greenlet_timeout,
    hold_for_socket,
    reentrant_lock,
    shared_property,
    sleep,
    spawn,
    under_gevent,
    wait_for_socket,
)
from flask_mcp.concurrency.handoffs import on_the_hub, way_to_the_hub
from flask_mcp.concurrency.hub import Stalls, current_greenlet, is_suspended
from flask_mcp.concurrency.shares import NoTurn, Shares, Turn
from flask_mcp.concurrency.threads import (
    NativeThreads,
    aside,
    is_alone,
    native_alarm,
    native_sleep,
    native_threads,
    outside_any_loop,
    spawn_native,
)

__all__ = [
    "NativeThreads",
    "NoTurn",
    "PerProcess",
    "Shares",
    "Stalls",
    "Turn",
    "aside",
    "brief_lock",
    "current_greenlet",
    "give_way",
    "greenlet_timeout",
    "hold_for_socket",
    "is_alone",
    "is_suspended",
    "native_alarm",
    "native_sleep",
    "native_threads",
    "on_the_hub",
    "outside_any_loop",
    "reentrant_lock",
    "shared_property",
    "sleep",
    "spawn",
    "spawn_native",
    "under_gevent",
    "wait_for_socket",
    "way_to_the_hub",
]
