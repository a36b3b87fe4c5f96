"""List what the server offers, and call its tools."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click
from flask import Flask

from flask_mcp.adapters import compat, users
from flask_mcp.adapters.cli.servers import with_mount
from flask_mcp.adapters.mount import Mount
from flask_mcp.adapters.testing import Json, TestClient
from flask_mcp.call.commands import Command, print_table
from flask_mcp.call.requester import StandIns
from flask_mcp.definitions.operations import Kind
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.users import Caller, User, scope_set
from flask_mcp.definitions.values.encoding import decode
from flask_mcp.transport.methods import listings

_as_json = click.option("--json", "as_json", is_flag=True, help="Print the protocol's JSON.")


def _as_caller(command: Command) -> Command:
    options: list[Callable[[Command], Command]] = [
        click.option("--user", metavar="ID", help="Act as this user, without the token loader."),
        click.option("--tenant", metavar="ID", help="The tenant of --user."),
        click.option("--scope", "scopes", multiple=True, help="A scope of --user. Repeatable."),
        click.option("--token", help="Act as the user of this bearer token."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_as_json
@_as_caller
@with_mount
def tools(mount: Mount, as_json: bool, **caller: Any) -> None:
    """List the tools: all of them, or those that one user sees."""
    listed = _client(mount, **caller).tools() if any(caller.values()) else _all(mount, "tool")
    if as_json:
        _print_json({"tools": listed})
        return
    rows: list[tuple[str, ...]] = [
        (
            tool["name"],
            "reads" if tool["annotations"]["readOnlyHint"] else "writes",
            *_summary(tool),
        )
        for tool in listed
    ]
    headings: tuple[str, ...] = ("Tool", "Access", "Arguments", "Description")
    catalog = mount.runtime.server.catalog.by_kind["tool"]
    if any(each.route for each in catalog.values()):
        headings = (*headings[:2], "Route", *headings[2:])
        rows = [(*row[:2], catalog[row[0]].route or "", *row[2:]) for row in rows]
    print_table(headings, rows)


@click.command()
@_as_json
@with_mount
def resources(mount: Mount, as_json: bool) -> None:
    """List the resources and their templates."""
    fixed, templates = _all(mount, "resource"), _all(mount, "template")
    if as_json:
        _print_json({"resources": fixed, "resourceTemplates": templates})
        return
    rows = [
        (r.get("uri") or r["uriTemplate"], r["name"], _summary(r)[1]) for r in fixed + templates
    ]
    print_table(("URI", "Name", "Description"), rows)


@click.command()
@_as_json
@with_mount
def prompts(mount: Mount, as_json: bool) -> None:
    """List the prompts."""
    listed = _all(mount, "prompt")
    if as_json:
        _print_json({"prompts": listed})
        return
    print_table(("Prompt", "Arguments", "Description"), [(p["name"], *_summary(p)) for p in listed])


@click.command()
@click.argument("name")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@_as_json
@_as_caller
@with_mount
def call(mount: Mount, name: str, pairs: tuple[str, ...], as_json: bool, **caller: Any) -> None:
    """Call a tool. Write a list or an object as JSON."""
    if not any(caller.values()) and not mount.runtime.server.public:
        raise click.UsageError("Say who calls, with --user ID or --token TOKEN.")
    arguments: dict[str, str] = {}
    for key, separator, value in (pair.partition("=") for pair in pairs):
        if not separator or key in arguments:
            raise click.UsageError(f"Give {key!r} once, as KEY=VALUE.")
        arguments[key] = value  # The tool's schema decides what the text means.
    result = _client(mount, **caller).call(name, **arguments)
    if as_json or any(block["type"] != "text" for block in result.raw["content"]):
        _print_json(result.raw)
    else:
        click.echo(result.text)
    if result.is_error:
        raise click.exceptions.Exit(1)


def _client(
    mount: Mount, user: str | None, tenant: str | None, scopes: tuple[str, ...], token: str | None
) -> TestClient:
    if (user and token) or ((tenant or scopes) and not user):
        raise click.UsageError("Pass either --token, or --user with any --tenant and --scope.")
    app, server = compat.app_context().app, mount.runtime.server
    # It is loaded in the request, so that it belongs to the session that the tool uses.
    load = (
        partial(_caller, app, server, user, tenant, scope_set(" ".join(scopes))) if user else None
    )
    return TestClient(app, mount.path, server.catalog, StandIns(load, origin="cli"), token, None)


def _caller(
    app: Flask, server: ServerDefinition, id: str, tenant: str | None, scopes: frozenset[str]
) -> Caller:
    """The app's own user, if it can load one of that id."""
    with suppress(LookupError, ValueError):  # It has no loader, or one that says `int(id)`.
        if (user := users.named(app, server, id, tenant or "", scopes)) is not None:
            return Caller(user, scopes=scopes or None)
    click.echo(f"The app loads no active user {id!r}, so a plain User stands in.", err=True)
    return Caller(User(id, tenant, scopes))


def _all(mount: Mount, kind: Kind) -> list[Json]:
    server = mount.runtime.server
    ordered = listings.in_order(list(server.catalog.by_kind[kind].values()), server)
    return [decode(each.encoded_listing) for each in ordered]


def _summary(entry: Json) -> tuple[str, str]:
    schema = entry.get("inputSchema", {})
    required = {name: name in schema.get("required", ()) for name in schema.get("properties", ())}
    required |= {each["name"]: each["required"] for each in entry.get("arguments", ())}
    names = ", ".join(
        name if is_required else f"[{name}]" for name, is_required in required.items()
    )
    return names, entry["description"].partition("\n\n")[0]


def _print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))
