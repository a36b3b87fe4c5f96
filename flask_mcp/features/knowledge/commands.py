"""Look after the knowledge base."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import click

from flask_mcp.call.commands import LONG_ENOUGH, Command, print_table, with_database
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.users import Caller, User
from flask_mcp.definitions.values.encoding import encode

if TYPE_CHECKING:
    from flask_mcp.features.knowledge.base import KnowledgeBase
    from flask_mcp.features.knowledge.shelf import Shelf


def _for_one_user(command: Command) -> Command:
    command = click.option("--tenant", metavar="ID", help="The user's tenant.")(command)
    return click.option("--user", metavar="ID", required=True)(command)


@click.group()
def knowledge() -> None:
    """Look after the knowledge base."""


@knowledge.command()
@with_database
def process(runtime: Runtime) -> None:
    """Fetch, read and index what is pending. Safe to run in parallel, and to kill."""
    counts = _base(runtime).process(
        track=partial(click.progressbar, file=sys.stderr, label="Documents")
    )
    click.echo(", ".join(f"{count} {status}" for status, count in counts.items()))


@knowledge.command()
@with_database
def reembed(runtime: Runtime) -> None:
    """Embed every passage with the present model. Searches wait meanwhile."""
    track = partial(click.progressbar, file=sys.stderr, label="Passages")
    with runtime.database.own_transaction(seconds=LONG_ENOUGH) as db:
        count = _base(runtime).reembed(db, track)
    click.echo(f"Embedded {count} passages with {_base(runtime).embeddings.name}.")


@knowledge.command()
@click.argument("query")
@click.option("--limit", default=10)
@_for_one_user
@with_database
def search(runtime: Runtime, query: str, limit: int, user: str, tenant: str | None) -> None:
    """Search one user's documents."""
    with _shelf(runtime, user, tenant) as shelf:
        hits = _base(runtime).search(shelf, query, limit)
    rows = [(f"{hit.score:.2f}", hit.document_id, hit.title[:60], hit.passage) for hit in hits]
    print_table(("Score", "Document", "Title", "Passage"), rows)


@knowledge.command()
@_for_one_user
@with_database
def export(runtime: Runtime, user: str, tenant: str | None) -> None:
    """Print one user's documents as JSON lines, with their files in base64."""
    with _shelf(runtime, user, tenant) as shelf:
        for document in shelf.export():
            click.echo(encode(document))


@knowledge.command()
@click.option("--document", metavar="ID", help="Only this one.")
@click.confirmation_option(prompt="Delete them for good?")
@_for_one_user
@with_database
def delete(runtime: Runtime, document: str | None, user: str, tenant: str | None) -> None:
    """Delete one user's documents."""
    with _shelf(runtime, user, tenant) as shelf:
        count = shelf.delete_all() if document is None else shelf.delete(document)
    click.echo(f"Deleted {count} documents.")


@contextmanager
def _shelf(runtime: Runtime, user: str, tenant: str | None) -> Iterator["Shelf"]:
    with runtime.database.own_transaction(seconds=LONG_ENOUGH) as db:
        yield _base(runtime).shelf(Caller(User(user, tenant)), db)


def _base(runtime: Runtime) -> "KnowledgeBase":
    from flask_mcp.features.knowledge import Knowledge

    return runtime.feature(Knowledge).base
