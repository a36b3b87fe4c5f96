"""Run the listeners of commits that were put off, as if each had been run in its time.

`before_commit` usually leaves notes for `after_commit`, which uses them up. When that is put off,
the next commit's notes overwrite the last one's, or pile on them. So each commit records how the
notes changed, and the changes are made again, one commit at a time, between the listeners.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

Namespace = dict[str, Any]
Change = Callable[[Any], Any]
"""Takes a value as the last listeners left it, and gives it as the next ones must find it."""

_ABSENT: Any = object()
_CONTAINERS = (dict, list, set)
_DEPTH = 3


class Commits:
    """Notes are looked for on the session, in its `info`, and in the request's namespace."""

    def __init__(
        self, session: Any, is_note: Callable[[str], bool], of_request: Callable[[], Namespace]
    ) -> None:
        self._session = session
        self._is_note = is_note
        self._of_request = of_request
        self._on_session = _Shadow({}, _DEPTH + 1)
        self._in_info = _Shadow({}, _DEPTH)
        self._on_request = _Shadow({}, 0)  # What is in there may be shared with other requests.

    def record(
        self, listeners: Sequence[Callable[[Any], object]], objects: Sequence[Any]
    ) -> Callable[[], None]:
        """Gives what runs the listeners of the commit that is being made."""
        session, request = self._session, self._of_request()
        notes = {name: value for name, value in vars(session).items() if self._is_note(name)}
        changes = [
            (vars(session), self._on_session.changes_to(notes)),
            (session.info, self._in_info.changes_to(session.info)),
            (request, self._on_request.changes_to(request)),
        ]
        states = [(vars(each), dict(vars(each))) for each in objects]
        return partial(self._replay, listeners, changes, states)

    def _replay(self, listeners: Any, changes: Any, states: Any) -> None:
        for place, change in changes:
            if change is not None:
                change(place)
        if (request := changes[-1][0]) is not self._of_request():  # an exposed view's own
            states = [*states, (self._of_request(), request)]
        with ExitStack() as undo:
            for attributes, then in states:
                undo.callback(_refill, attributes, dict(attributes))
                attributes.update(then)
            for listener in listeners:
                listener(self._session)


class _Shadow:
    """A container as it was at the last commit."""

    def __init__(self, original: Any, depth: int) -> None:
        self.original = original
        self._depth = depth
        self._items = _empty_like(original)
        self._inner: dict[Any, _Shadow] = {}

    def changes_to(self, now: Any) -> Change | None:
        before, self._items = self._items, copy.copy(now)
        if isinstance(now, dict):
            changes = self._changes_to_dict(before, now)
            return partial(_update, changes) if changes else None
        if isinstance(now, set):
            return partial(_add, now - before, before - now) if now != before else None
        if now[: len(before)] != before:
            return partial(_replace_items, list(now))
        return partial(_append, now[len(before) :]) if len(now) > len(before) else None

    def _changes_to_dict(self, before: Any, now: Any) -> dict[Any, Change]:
        changes: dict[Any, Change] = {}
        for key in before.keys() - now.keys():
            changes[key] = partial(_replace, _ABSENT)
            self._inner.pop(key, None)
        for key, value in now.items():
            if self._depth and isinstance(value, _CONTAINERS):
                if change := self._changes_inside(key, value):
                    changes[key] = change
            elif before.get(key, _ABSENT) is not value:
                changes[key] = partial(_replace, value)
        return changes

    def _changes_inside(self, key: Any, value: Any) -> Change | None:
        if (inner := self._inner.get(key)) is not None and inner.original is value:
            change = inner.changes_to(value)
            return change and partial(_go_on_with, value, change)
        inner = self._inner[key] = _Shadow(value, self._depth - 1)
        return partial(_take_back, value, inner.changes_to(value))


def _take_back(original: Any, change: Change | None, left: Any) -> Any:
    """A container as it was when it was first seen. It is touched only if it has changed since."""
    then = change(_empty_like(original)) if change else _empty_like(original)
    if then != original:
        _refill(original, then)
    return original


def _go_on_with(original: Any, change: Change, left: Any) -> Any:
    return change(left if type(left) is type(original) else _empty_like(original))


def _replace(value: Any, left: Any) -> Any:
    return value


def _replace_items(items: list[Any], left: list[Any]) -> list[Any]:
    _refill(left, items)
    return left


def _append(items: list[Any], left: list[Any]) -> list[Any]:
    left.extend(items)
    return left


def _add(added: set[Any], gone: set[Any], left: set[Any]) -> set[Any]:
    left -= gone
    left |= added
    return left


def _update(changes: dict[Any, Change], left: dict[Any, Any]) -> dict[Any, Any]:
    for key, change in changes.items():
        if (value := change(left.get(key, _ABSENT))) is _ABSENT:
            left.pop(key, None)
        else:
            left[key] = value
    return left


def _empty_like(container: Any) -> Any:
    empty = copy.copy(container)
    empty.clear()
    return empty


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(items)
