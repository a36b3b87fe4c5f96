"""Keep the vault."""

import sys

import click

from flask_mcp.call.commands import LONG_ENOUGH, Command, print_table, with_database
from flask_mcp.call.runtime import Runtime
from flask_mcp.features.secrets.vault import Slot, Vault


def _in_a_slot(command: Command) -> Command:
    command = click.option("--user", default="", metavar="ID", help="For this user only.")(command)
    command = click.option("--tenant", default="", metavar="ID", help="For this tenant only.")(
        command
    )
    return click.argument("toolkit")(click.argument("name")(command))


@click.group()
def secret() -> None:
    """Keep the secrets in the vault. The app's own toolkit is `app`."""


@secret.command("set")
@_in_a_slot
@click.option("--from-stdin", is_flag=True, help="Read the value from standard input.")
@with_database
def set_(
    runtime: Runtime, toolkit: str, name: str, tenant: str, user: str, from_stdin: bool
) -> None:
    """Store a secret. Its value is never an argument, which others could see."""
    vault = _vault(runtime)
    declared = {each.powers.id: each.powers.secrets for each in runtime.server.catalog}
    if name not in declared.get(toolkit, ()):
        known = ", ".join(f"{kit} {each}" for kit, names in declared.items() for each in names)
        raise click.UsageError(f"{toolkit} {name} is not declared. These are: {known or 'none'}.")
    if from_stdin:
        value = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
    else:
        value = click.prompt(f"Value of {name}", hide_input=True)
    if not value.strip():
        raise click.ClickException("The value is empty. Nothing was stored.")
    with runtime.database.own_transaction() as db:
        vault.write(db, Slot(toolkit, name, tenant, user), value)
    click.echo(f"Stored {name} for {toolkit}.")


@secret.command("list")
@with_database
def list_(runtime: Runtime) -> None:
    """List the stored secrets, without their values."""
    with runtime.database.own_transaction(read_only=True) as db:
        print_table(("Toolkit", "Name", "Tenant", "User"), _vault(runtime).slots(db))


@secret.command()
@_in_a_slot
@with_database
def delete(runtime: Runtime, toolkit: str, name: str, tenant: str, user: str) -> None:
    """Delete one stored secret."""
    with runtime.database.own_transaction() as db:
        if not _vault(runtime).delete(db, Slot(toolkit, name, tenant, user)):
            raise click.ClickException("There is no such secret. See `flask mcp secret list`.")
    click.echo(f"Deleted {name} of {toolkit}.")


@secret.command()
@with_database
def rotate(runtime: Runtime) -> None:
    """Encrypt every secret under the first of MCP_VAULT_KEYS."""
    with runtime.database.own_transaction(seconds=LONG_ENOUGH) as db:
        count = _vault(runtime).rotate(db)
    click.echo(f"Encrypted {count} secrets under the first key. The other keys can now go.")


def _vault(runtime: Runtime) -> Vault:
    if not runtime.settings.vault_keys:
        raise click.ClickException(
            "There is no vault. Set MCP_VAULT_KEYS to a list of random strings."
        )
    return Vault(runtime.settings.vault_keys)
