"""All that one server or toolkit offers, by kind and name."""

import typing
from collections.abc import Callable, Iterator

from flask_mcp.definitions.operations import Kind, Operation


class Catalog:
    def __init__(self) -> None:
        self.by_kind: dict[Kind, dict[str, Operation]] = {k: {} for k in typing.get_args(Kind)}
        self.pages: dict[typing.Hashable, typing.Any] = {}
        """Lists as they were last encoded, each with the dict of `by_kind` that it shows."""
        self.has_tasks = False
        self._watchers: list[Callable[[Operation], None]] = []

    def __iter__(self) -> Iterator[Operation]:
        return (each for named in self.by_kind.values() for each in named.values())

    def add(self, operation: Operation) -> None:
        named = self.by_kind[operation.kind]
        if operation.name in named:
            fix = "Pass name= to tell them apart" if operation.kind in ("tool", "prompt") else None
            raise ValueError(
                f"There is already a {operation.kind} for {operation.name!r}: "
                f"{named[operation.name].signature.name}(). {fix or 'Keep one of them'}."
            )
        # A new dict, so that a request that is reading the old one is not disturbed.
        self.by_kind[operation.kind] = {**named, operation.name: operation}
        self.has_tasks |= bool(operation.task)
        for watcher in self._watchers:
            watcher(operation)

    def watch(self, watcher: Callable[[Operation], None]) -> None:
        """Show `watcher` each operation, present and future."""
        for operation in self:
            watcher(operation)
        self._watchers.append(watcher)
