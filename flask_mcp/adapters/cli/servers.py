"""Find the server that a command is meant for."""

import functools
from typing import Any

import click
from flask import current_app

from flask_mcp.adapters.mount import Mount, mounts
from flask_mcp.call.commands import Command, with_server
from flask_mcp.call.runtime import Runtime


def choose(name: str | None) -> Runtime:
    known = mounts(current_app)
    if name is None and len(known) == 1:
        (name,) = known
    if name not in known:
        raise click.UsageError(f"Choose a server with --server: {', '.join(known)}.")
    known[name].declare_exposed_views()
    return known[name].runtime


def with_mount(command: Command) -> Command:
    """Like `with_server`, for a command that needs the server's place in the app."""

    @with_server
    @functools.wraps(command)
    def run(runtime: Runtime, **options: Any) -> None:
        mount: Mount = mounts(current_app)[runtime.server.name]
        command(mount, **options)

    return run
