"""Rows of database drivers, which are part tuple and part mapping, as dicts."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=256)
def is_row(kind: type) -> bool:
    """True of sqlite3's `Row`, psycopg2's `DictRow`, SQLAlchemy's rows, and named tuples."""
    if issubclass(kind, Mapping):
        return not issubclass(kind, dict)
    is_keyed = hasattr(kind, "keys") or hasattr(kind, "_asdict")
    return is_keyed and issubclass(kind, Sequence)


def as_dict(row: Any, wanted: Container[str] | None = None) -> dict[Any, Any]:
    """Raises if that would lose a column: any of them, or one of those `wanted`."""
    if isinstance(row, list):  # A `DictRow` knows each name once, however many columns have it.
        columns = dict(row.items())  # type: ignore[attr-defined]
        if len(columns) < len(row):
            raise TypeError("A row has two columns of one name. Rename one with AS.")
        return columns
    names = list(row._fields if has_attributes(type(row)) else row.keys())
    columns = dict(zip(names, row.values() if isinstance(row, Mapping) else row, strict=True))
    if len(columns) < len(names):
        for name, count in Counter(names).items():
            if count > 1 and (wanted is None or name in wanted):
                raise TypeError(f"A row has {count} columns named {name!r}. Rename one with AS.")
    return columns


def has_attributes(kind: type) -> bool:
    """Whether the columns of such a row can be read as `row.name`."""
    return hasattr(kind, "_asdict")
