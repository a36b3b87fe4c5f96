"""What the commands share: choosing the server and the database, and printing."""

import functools
import os
import shutil
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import click

from flask_mcp import sdk
from flask_mcp.call.logs import on_one_line
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.errors import ToolError
from flask_mcp.services.database import failures, sources

Command = Callable[..., Any]

CHOOSE_SERVER = "flask_mcp.choose_server"
"""A key of click's `meta`, where the adapter leaves a function from a name to a runtime."""

LONG_ENOUGH = 24 * 3600
"""The deadline of a maintenance transaction, in seconds."""

_EXPECTED = (ToolError, sdk.MCPError, RuntimeError, LookupError, ValueError, ImportError, OSError)


def with_server(command: Command) -> Command:
    """Pass the chosen server's runtime first, and report a failure in one line."""

    @click.option("--server", metavar="NAME", help="Which server, if the app has several.")
    @functools.wraps(command)
    def run(server: str | None, **options: Any) -> None:
        try:
            command(click.get_current_context().meta[CHOOSE_SERVER](server), **options)
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if not (isinstance(error, _EXPECTED) or failures.is_database_error(error)):
                raise
            raise click.ClickException(failures.hint(error) or str(error).strip()) from error

    return run


def with_database(command: Command) -> Command:
    """Like `with_server`, for a command that may be pointed at a tenant's database."""

    @click.option("--url", help="Another database than the app's own, such as a tenant's.")
    @with_server
    @functools.wraps(command)
    def run(usual: Runtime, url: str | None, **options: Any) -> None:
        runtime = usual.on_database(url)
        if not runtime.database.has_home:
            raise click.ClickException(f"{sources.NEEDS_A_HOME} Or pass --url.")
        command(runtime, **options)

    return run


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Columns as wide as their text. On a terminal, the last is cut to fit."""
    cells = [[on_one_line(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    room = shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths)
    for *first, last in cells:
        last = textwrap.shorten(last, max(room, 30), placeholder="...") if os.isatty(1) else last
        click.echo("  ".join([*map(str.ljust, first, widths), last]).rstrip())
