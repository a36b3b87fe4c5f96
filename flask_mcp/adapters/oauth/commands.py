"""`flask mcp token` and `flask mcp client`."""

import secrets

import click

from flask_mcp.adapters import users
from flask_mcp.adapters.cli.servers import with_mount
from flask_mcp.adapters.mount import Mount
from flask_mcp.adapters.oauth.authority import MAX_DAYS, Authority, when
from flask_mcp.call.commands import print_table
from flask_mcp.definitions.users import scope_set
from flask_mcp.features.oauth import clients, tokens


def _authority(mount: Mount) -> Authority:
    if mount.authority is None:
        raise click.ClickException("This needs MCP(app, oauth=OAuthServer()).")
    return mount.authority


@click.group()
def token() -> None:
    """Make personal tokens, and end anyone's access."""


@token.command()
@click.option("--user", "user_id", required=True, help="The id that the user's loader takes.")
@click.option("--tenant", default="")
@click.option("--name", default="Made in a shell", help="What the user sees in their list.")
@click.option("--scope", "scopes", multiple=True, help="By default, all that the user has.")
@click.option("--read-only", is_flag=True)
@click.option("--days", type=click.IntRange(0, MAX_DAYS), default=90, help="90. With 0, no end.")
@with_mount
def create(
    mount: Mount,
    user_id: str,
    tenant: str,
    name: str,
    scopes: tuple[str, ...],
    read_only: bool,
    days: int,
) -> None:
    """Print a new personal token. It cannot be shown again."""
    authority, asked = _authority(mount), scope_set(" ".join(scopes))
    if (user := users.named(authority.app, mount.runtime.server, user_id, tenant, asked)) is None:
        raise LookupError(f"There is no active user {user_id!r}.")
    granted = asked or authority.scopes_for(user)
    click.echo(
        authority.personal_token(
            user, name, scopes=granted, read_only=read_only, days=days or None, resource=None
        )
    )


@token.command("list")
@click.option("--user", "user_id", help="Only this user's.")
@click.option("--tenant", help="Only this tenant's.")
@with_mount
def list_tokens(mount: Mount, user_id: str | None, tenant: str | None) -> None:
    """List personal tokens, and the grants of clients."""
    rows = [
        (
            *(each.id, each.owner.user_id, each.owner.tenant),
            *("client" if each.client_id else "personal", each.name),
            *(when(each.last_used_at) or "never", when(each.expires_at) or "never"),
            " ".join(["(read-only)"] * each.read_only + sorted(each.scopes)),
        )
        for each in _authority(mount).grants.of(user_id, tenant)
    ]
    print_table(("ID", "USER", "TENANT", "KIND", "NAME", "LAST USED", "EXPIRES", "SCOPES"), rows)


@token.command()
@click.argument("id_or_token")
@with_mount
def revoke(mount: Mount, id_or_token: str) -> None:
    """End a personal token or a grant, by its id or by a token that has leaked."""
    grants = _authority(mount).grants
    found = grants.find(id_or_token, "personal", "access", "refresh")
    if not grants.revoke(found.grant.id if found else id_or_token):
        raise LookupError("There is no such token. See `flask mcp token list`.")
    click.echo("Revoked.")


@click.group()
def client() -> None:
    """Look after the OAuth clients that may ask users for access."""


@client.command()
@click.argument("name")
@click.option("--redirect-uri", "uris", multiple=True, required=True)
@click.option("--id", "client_id", help="Given the address of a metadata document, it pins that.")
@click.option("--secret", "has_secret", is_flag=True, help="Make a secret that it must send.")
@with_mount
def add(
    mount: Mount, name: str, uris: tuple[str, ...], client_id: str | None, has_secret: bool
) -> None:
    """Register a client, or replace the one of that id."""
    client_id = client_id or secrets.token_hex(16)
    if not (client_id.isascii() and client_id.isprintable()):
        raise ValueError("A client's id is printable ASCII.")
    secret = tokens.new("secret") if has_secret else None
    about = clients.read_metadata({"client_name": name, "redirect_uris": list(uris)})
    new = clients.Client(client_id, "command", *about, secret and tokens.hashed(secret))
    _authority(mount).clients.add(new)
    click.echo(f"client_id: {client_id}" + (f"\nclient_secret: {secret}" if secret else ""))


@client.command("list")
@with_mount
def list_clients(mount: Mount) -> None:
    """List the clients that were added here, or that a user has allowed."""
    rows = [
        (each.id, each.source, each.name, " ".join(each.redirect_uris))
        for each in _authority(mount).clients.all()
    ]
    print_table(("ID", "KNOWN BY", "NAME", "REDIRECTS"), rows)


@client.command()
@click.argument("client_id")
@with_mount
def remove(mount: Mount, client_id: str) -> None:
    """Forget a client, and end all of its grants."""
    if not _authority(mount).clients.remove(client_id):
        raise LookupError("There is no such client. See `flask mcp client list`.")
    click.echo("Removed.")
