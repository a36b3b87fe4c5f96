"""What a call asks of each of its transactions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flask_mcp.services.deadline import Deadline


class Rules(NamedTuple):
    deadline: Deadline
    read_only: bool = False
    atomic: bool = True
    """Whether the tool's `commit()` waits for the end of the call."""
    isolation: str | None = None
    on_begin: Sequence[Callable[[Any, Any], object]] = ()
    user: Any = None
    is_own: bool = False
    """Whether only the library's own statements run in it, which need no guarding."""
    is_one_script: bool = False
    """Whether those are sent all at once, and may be sent twice. PostgreSQL then commits them."""
