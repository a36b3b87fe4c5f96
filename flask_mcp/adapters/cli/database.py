"""Make and tidy the library's own tables."""

from collections.abc import Sequence

import click

from flask_mcp.call.commands import LONG_ENOUGH, with_database
from flask_mcp.call.feature import Feature
from flask_mcp.call.runtime import Runtime
from flask_mcp.services.database import migrations


@click.group()
def db() -> None:
    """Look after the library's own tables."""


@db.command()
@with_database
def upgrade(runtime: Runtime) -> None:
    """Make or migrate the tables. Safe to run twice, even at once."""
    for component, steps in components(runtime).items():
        with runtime.database.own_transaction(seconds=LONG_ENOUGH) as transaction:
            applied = migrations.upgrade(transaction, component, steps)
            if component in runtime.features:
                runtime.features[component].after_upgrade(transaction)
        click.echo(
            f"{component}: {'upgraded to' if applied else 'already at'} version {len(steps)}"
        )


@db.command()
@with_database
def prune(runtime: Runtime) -> None:
    """Delete the records that have expired."""
    total = 0
    for feature in runtime.features.values():
        while deleted := _prune_a_batch(runtime, feature):
            total += deleted
    click.echo(f"Deleted {total} expired records.")


def components(runtime: Runtime) -> dict[str, Sequence[migrations.Step]]:
    of_features = {name: each.tables() for name, each in runtime.features.items()}
    return {"core": migrations.CORE} | {name: steps for name, steps in of_features.items() if steps}


def _prune_a_batch(runtime: Runtime, feature: Feature) -> int:
    with runtime.database.own_transaction() as db:
        # An app that has not upgraded yet has nothing in the newer tables.
        is_absent = 1 in migrations.pending(db, feature.name, feature.tables())
        return 0 if is_absent else feature.prune(db)
