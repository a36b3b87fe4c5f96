"""What a transaction needs of one borrowed connection, whichever database it is to."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Dialect(Protocol):
    name: str
    connection: Any
    has_borrowed_state: bool
    """Whether the lender had begun a transaction, whose settings a rollback must not undo."""

    def begin(self, read_only: bool) -> None: ...

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> Any:
        """Run one of the library's statements, written with `%s`, and give its cursor."""

    def cursor(self, guard: Callable[[type], type], *args: Any, **kwargs: Any) -> Any:
        """Make a cursor for the tool, of the class that `guard` derives from the usual one."""

    def statement(self, run: Callable[[], Any]) -> Any:
        """Run one of the tool's statements within the call's deadline."""

    def as_login_role(self) -> AbstractContextManager[object]:
        """Set aside the role and the search path that `on_begin` chose."""

    def is_open(self) -> bool: ...

    def is_aborted(self) -> bool: ...

    def is_lost(self) -> bool: ...

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def interrupt(self) -> None:
        """Stop the running statement, from another thread."""

    def finish(self) -> None:
        """Roll back what is uncommitted, and leave the connection as it was lent."""
