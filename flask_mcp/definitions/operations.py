"""The compiled form that tools, resources, prompts and completions share."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.schemas.arguments import Arguments
from flask_mcp.definitions.schemas.signatures import Signature
from flask_mcp.definitions.ui import Link
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.definitions.values.results import Encoder
from flask_mcp.sdk import UriTemplate

Kind = Literal["tool", "resource", "template", "prompt", "completion"]
METHODS: dict[Kind, str] = {
    "tool": "tools/call",
    "resource": "resources/read",
    "template": "resources/read",
    "prompt": "prompts/get",
    "completion": "completion/complete",
}
Function = Callable[..., Any]
Visible = Callable[[Any], object]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")  # RFC 6749; a scope goes into a header


@dataclass(eq=False, kw_only=True)
class Operation:
    """A function as it is served: its schemas, its options, and its entry in a list."""

    kind: Kind
    name: str
    """What a client asks for it by: a name with its toolkit's prefix, or a URI."""
    function: Function
    signature: Signature
    arguments: Arguments
    encoder: Encoder
    powers: Powers
    listing: dict[str, Any] = field(default_factory=dict)

    read_only: bool = True
    atomic: bool = True
    demands_atomic: bool = False
    """Whether `atomic=True` was written out, and is not just the default."""
    joins_at_once: bool = True
    """If not, a read-only function says for which part of it the rules hold."""
    route: str | None = None
    """The HTTP method and path, of a tool that stands for those."""
    isolation: str | None = None
    always_on: bool = False
    stream: bool = False
    timeout: float | None = None
    max_result_size: int | None = None
    scopes: frozenset[str] = frozenset()
    visible: Visible | None = None
    rate_limit: str | None = None
    idempotency_key: str | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    """For each field of `input=` that clients know by another name, that name."""
    log_arguments: bool = False
    task: bool | Literal["required"] = False
    before_task: Function | None = None
    phase: Literal["call", "start", "task"] = "call"
    """A task's tool is called twice: to start the task, and in a worker, to run it."""
    fetches_a_task: bool = False
    has_header_parameters: bool = False
    template: UriTemplate | None = None
    ui: Link | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0 < self.timeout <= 24 * 3600:
            raise ValueError(
                f"timeout= of {self.name!r} must be above 0 seconds, and at most a day."
            )
        size = self.max_result_size
        if size is not None and not (type(size) is int and size > 0):
            raise ValueError(f"max_result_size= of {self.name!r} must be a number of bytes.")
        if self.visible is not None and not callable(self.visible):
            raise TypeError(f"visible= of {self.name!r} must be a function of the user.")
        check_scope_names(self.scopes)

    @property
    def asks_much_of_a_database(self) -> bool:
        return bool(self.demands_atomic or self.isolation or self.idempotency_key or self.task)

    @cached_property
    def as_start(self) -> "Operation":
        return replace(self, phase="start", timeout=None, isolation=None)

    @cached_property
    def as_task(self) -> "Operation":
        return replace(self, phase="task", stream=True, idempotency_key=None)

    @cached_property
    def encoded_listing(self) -> bytes:
        return encode({key: value for key, value in self.listing.items() if value is not None})


def check_scope_names(scopes: Iterable[str]) -> None:
    for scope in scopes:
        if not _SCOPE.fullmatch(scope):
            raise ValueError(f"{scope!r} is not an OAuth scope: use ASCII, without spaces.")


def checked_name(name: str, powers: Powers) -> str:
    """The name as clients see it. Several of them refuse any other characters."""
    full = powers.prefix + name
    if not name or not _NAME.fullmatch(full):
        suggestion = re.sub(r"[^A-Za-z0-9_-]", "_", name)[: 64 - len(powers.prefix)] or "a_name"
        raise ValueError(
            f"{full!r} is not a valid name: use 1 to 64 letters, digits, '_' or '-', any toolkit "
            f"prefix included. Pass name={suggestion!r}."
        )
    return full


def checked_description(description: str | None, signature: Signature) -> str:
    if text := (description or signature.description).strip():
        return text
    raise ValueError(
        f"{signature.name}() has no description, and a model chooses by it. "
        "Add a docstring, or pass description=."
    )
