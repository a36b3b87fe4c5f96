"""What a feature is, and so all that the rest of the library knows of one."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar

import click

from flask_mcp.definitions.operations import Operation
from flask_mcp.services.database import migrations
from flask_mcp.services.database.transaction import Transaction

if TYPE_CHECKING:
    from flask_mcp.call.records import Ending
    from flask_mcp.call.runtime import Runtime
    from flask_mcp.call.state import Call

Step = Callable[["Call"], bytes]
"""Gives a call's encoded result, usually by doing something around the next step."""


class Feature:
    """Owns its step, its state, its tables, its pruning, its checks and its commands.

    Each runtime has one instance of each. A feature overrides only what it needs.
    """

    name: ClassVar[str]
    commands: ClassVar[Sequence[click.Command]] = ()
    """They are added to `flask mcp`."""

    def __init__(self, runtime: "Runtime") -> None:
        self.runtime = runtime

    def wrap(self, operation: Operation, step: Step) -> Step:
        """Asked once for each operation, so that one without this feature pays nothing for it."""
        return step

    def problems_with(self, operation: Operation, *, is_final: bool) -> Iterable[str]:
        """Why it cannot be served. Until `is_final`, the app may still be setting itself up."""
        return ()

    def start(self) -> None:
        """Called in each worker process, in its first real request."""

    def has_background_work(self) -> bool:
        return False

    def background_work(self) -> bool:
        """Do one piece of pending work, in an app context. Says whether there may be more."""
        return False

    def is_listening(self, ending: "Ending") -> bool:
        return False

    def call_finished(self, ending: "Ending") -> None:
        """Is told of each call for which `is_listening` was true."""

    def tables(self) -> Sequence[migrations.Step]:
        """The migrations that `db upgrade` applies, under the feature's name."""
        return ()

    def needs_tables(self) -> bool:
        """Whether `check` counts it as an error that those are pending."""
        return True

    def after_upgrade(self, db: Transaction) -> None: ...

    def prune(self, db: Transaction) -> int:
        """Delete one batch of what has expired. Gives its size."""
        return 0

    def errors(self) -> Iterable[str]:
        """For `check`, which asks once no migration is pending."""
        return ()

    def warnings(self) -> Iterable[str]:
        return ()
