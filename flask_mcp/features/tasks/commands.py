"""`flask mcp tasks`"""

import json
from datetime import UTC, datetime
from typing import Any

import click

from flask_mcp.call.commands import print_table, with_database
from flask_mcp.call.runtime import Runtime
from flask_mcp.features.tasks.board import OPEN, Task


class _ListUnlessTold(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_told = args and (args[0] in self.commands or args[0] == "--help")
        return super().parse_args(ctx, args if is_told else ["list", *args])


@click.group(cls=_ListUnlessTold)
def tasks() -> None:
    """List the tasks, or cancel some."""


@tasks.command("list")
@click.option("--user", metavar="ID")
@click.option("--tenant", metavar="ID")
@click.option("--status", type=click.Choice([*OPEN, "completed", "failed", "cancelled"]))
@click.option("-n", "--limit", type=click.IntRange(1), default=100, help="The newest so many.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@with_database
def list_(
    runtime: Runtime,
    user: str | None,
    tenant: str | None,
    status: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List the tasks that have not expired, newest first."""
    wanted = {"user_id = %s": user, "tenant = %s": tenant, "status = %s": status}
    given = {condition: value for condition, value in wanted.items() if value is not None}
    feature = _feature(runtime)
    found = feature.board.list(" AND ".join(["1 = 1", *given]), [*given.values()], limit)
    rows = [_fields(feature.with_progress(task)) for task in found]
    for row in rows if as_json else ():
        click.echo(json.dumps(row))
    if not as_json:
        headings = ("Task", "Tool", "User", "Tenant", "Status", "Created", "Progress")
        print_table(headings, [[value or "" for value in row.values()] for row in rows])


@tasks.command()
@click.argument("ids", nargs=-1, required=True)
@with_database
def cancel(runtime: Runtime, ids: tuple[str, ...]) -> None:
    """Stop tasks, and roll back what they have written."""
    feature = _feature(runtime)
    for id in ids:
        if (task := feature.find(feature.board, id, None)) is None:
            raise click.ClickException(f"There is no task {id!r}. See `flask mcp tasks`.")
        was_open = feature.cancel(feature.board, task)
        click.echo(f"Cancelled {id}." if was_open else f"{id} has ended already.")


def _feature(runtime: Runtime) -> Any:
    return runtime.features["tasks"]


def _fields(task: Task) -> dict[str, str | None]:
    return {
        "id": task.id,
        "tool": task.name,
        "user": task.user_id or None,
        "tenant": task.tenant or None,
        "status": task.status,
        "created_at": datetime.fromtimestamp(task.created_at, UTC).isoformat(timespec="seconds"),
        "progress": task.status_message,
    }
