"""Choose, name and compile the tools of many HTTP operations."""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, cast

from pydantic import BaseModel

from flask_mcp.definitions.openapi.documents import METHODS
from flask_mcp.definitions.operations import Function, Operation
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.schemas.json_schemas import Schema, Settled
from flask_mcp.definitions.tools import ToolOptions, compile_tool
from flask_mcp.definitions.values.encoding import digest

Patterns = Collection[str] | str

_HINTS: dict[str, dict[str, bool]] = {
    "GET": {},
    "POST": {"readOnlyHint": False},
    "PATCH": {"readOnlyHint": False, "destructiveHint": True},
    "PUT": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
    "DELETE": {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": True},
}


class Selection:
    """Which of many operations become tools."""

    def __init__(self, methods: Patterns, include: Patterns | None, exclude: Patterns) -> None:
        self.methods = [checked_method(each) for each in listed(methods)]
        self._include = None if include is None else listed(include)
        self._exclude = listed(exclude)
        self._used: set[str] = set()

    def takes(self, method: str, *names: str) -> bool:
        is_included = self._include is None or self._matches(self._include, names)
        return not self._matches(self._exclude, names) and is_included and method in self.methods

    def mistakes(self) -> Iterator[str]:
        for option, patterns in (("include", self._include or ()), ("exclude", self._exclude)):
            yield from (f"{option}={p!r} matches nothing." for p in patterns if p not in self._used)

    def _matches(self, patterns: list[str], names: Sequence[str]) -> bool:
        found = {each for each in patterns if any(fnmatchcase(name, each) for name in names)}
        self._used |= found
        return bool(found)


def checked_method(method: str) -> str:
    if str(method).upper() not in METHODS:
        raise ValueError(f"{method!r} is not one of the methods {', '.join(METHODS)}.")
    return method.upper()


def shared_options(options: Mapping[str, Any], *also: str) -> dict[str, Any]:
    """Those that many tools can have in common."""
    of_one_tool = {"name", "title", "description", "input", "output"}
    known = [each for each in (*ToolOptions.__annotations__, *also) if each not in of_one_tool]
    if unknown := options.keys() - set(known):
        raise TypeError(f"{min(unknown)}= is no option for many tools. Use: {', '.join(known)}.")
    return dict(options)


def options_for(method: str, shared: Mapping[str, Any]) -> dict[str, Any]:
    """A tool that only reads has no use for a key."""
    reads = method == "GET" and not shared.get("mutating")
    return {k: v for k, v in shared.items() if not (reads and k == "idempotency_key")}


def unique_names(wanted: Mapping[str, str], taken: Container[str], room: int) -> dict[str, str]:
    """A valid name for each key. All that collide are marked, so that order decides nothing."""
    plain = {key: re.sub(r"[^A-Za-z0-9_-]+", "_", name) for key, name in wanted.items()}
    counts = Counter(plain.values())
    return {
        key: name
        if counts[name] == 1 and name not in taken and len(name) <= room
        else f"{name[: max(room - 9, 0)]}_{digest(key)[:8]}"
        for key, name in plain.items()
    }


def compile_http_tool(
    function: Function,
    powers: Powers,
    options: Mapping[str, Any],
    route: str,
    published: Schema | None,
) -> Operation:
    """Compile a `function(ctx, sent)`, whose `route` starts with the method.

    Where `input` is a JSON Schema, clients see `published` in its place.
    """
    given = options.get("annotations") or {}
    if isinstance(given, BaseModel):
        given = given.model_dump(by_alias=True, exclude_none=True)
    hints = {} if options.get("mutating") is False else _HINTS[route.split()[0]]
    options = {**options, "annotations": {**hints, **given}}
    if published is not None:
        # The defaults of a schema would be filled in, and sent as if the agent had chosen them.
        fields = options["input"]["properties"].items()
        bare = {name: {k: v for k, v in each.items() if k != "default"} for name, each in fields}
        options["input"] = Settled(options["input"], properties=bare)
    function.__annotations__["sent"] = options["input"]  # It takes all the arguments as one.
    operation = compile_tool(function, powers, cast(ToolOptions, options))
    if published is not None:
        if key := operation.idempotency_key:
            published["properties"][key] = operation.arguments.schema["properties"][key]
        operation.listing["inputSchema"] = published
    operation.route = route
    return operation


def listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)
