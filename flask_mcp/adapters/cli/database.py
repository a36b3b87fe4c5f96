"""Make and tidy the library's own tables."""

from collections.abc import Sequence

import click

from flask_mcp.adapters.cli.common import LONG_ENOUGH, with_runtime
from flask_mcp.call.runtime import Runtime
from flask_mcp.features.idempotency import records as idempotency
from flask_mcp.services.database import migrations


@click.group()
def db() -> None:
    """Look after the library's own tables."""


@db.command()
@with_runtime
def upgrade(runtime: Runtime) -> None:
    """Make or migrate the tables. Safe to run twice, even at once."""
    for component, steps in components(runtime).items():
        with runtime.database.own_transaction(seconds=LONG_ENOUGH) as transaction:
            applied = migrations.upgrade(transaction, component, steps)
            if component == "knowledge":
                runtime.knowledge.adopt_model(transaction)
        click.echo(
            f"{component}: {'upgraded to' if applied else 'already at'} version {len(steps)}"
        )


@db.command()
@with_runtime
def prune(runtime: Runtime) -> None:
    """Delete the idempotency records that have expired."""
    total, deleted = 0, None
    while deleted != 0:
        with runtime.database.own_transaction() as transaction:
            deleted = idempotency.prune(transaction)
        total += deleted
    click.echo(f"Deleted {total} expired records.")


def components(runtime: Runtime) -> dict[str, Sequence[migrations.Step]]:
    if not any(operation.powers.permits for operation in runtime.server.catalog):
        return {"core": migrations.CORE}
    from flask_mcp.features.knowledge.tables import STEPS

    return {"core": migrations.CORE, "knowledge": STEPS}
