"""What the commands share: choosing the server and the database, and printing."""

import functools
import os
import shutil
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import click
from flask import current_app
from flask.cli import with_appcontext

from flask_mcp import sdk
from flask_mcp.adapters.mount import Mount, mounts
from flask_mcp.definitions.errors import ToolError
from flask_mcp.services.database import failures, sources

Command = Callable[..., Any]

LONG_ENOUGH = 24 * 3600
"""The deadline of a maintenance transaction, in seconds."""

_EXPECTED = (ToolError, sdk.MCPError, RuntimeError, LookupError, ValueError, ImportError, OSError)


def with_mount(command: Command) -> Command:
    """Pass the chosen server first, and report a failure in one line."""

    @click.option("--server", metavar="NAME", help="Which server, if the app has several.")
    @with_appcontext
    @functools.wraps(command)
    def run(server: str | None, **options: Any) -> None:
        try:
            mount = _choose(server)
            mount.declare_exposed_views()
            command(mount, **options)
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if not (isinstance(error, _EXPECTED) or failures.is_database_error(error)):
                raise
            raise click.ClickException(failures.hint(error) or str(error).strip()) from error

    return run


def with_runtime(command: Command) -> Command:
    """Like `with_mount`, for a command that may be pointed at a tenant's database."""

    @click.option("--url", help="Another database than the app's own, such as a tenant's.")
    @with_mount
    @functools.wraps(command)
    def run(mount: Mount, url: str | None, **options: Any) -> None:
        runtime = mount.runtime.on_database(url)
        if not runtime.database.has_home:
            raise click.ClickException(f"{sources.NEEDS_A_HOME} Or pass --url.")
        command(runtime, **options)

    return run


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Columns as wide as their text. On a terminal, the last is cut to fit."""
    cells = [[" ".join(_printable(cell).split()) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    room = shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths)
    for *first, last in cells:
        last = textwrap.shorten(last, max(room, 30), placeholder="...") if os.isatty(1) else last
        click.echo("  ".join([*map(str.ljust, first, widths), last]).rstrip())


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _choose(name: str | None) -> Mount:
    known = mounts(current_app)
    if name is None and len(known) == 1:
        return next(iter(known.values()))
    if name not in known:
        raise click.UsageError(f"Choose a server with --server: {', '.join(known)}.")
    return known[name]
