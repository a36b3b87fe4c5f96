"""Values of other libraries as those of Python itself. None of the libraries is imported."""

from collections import UserString
from collections.abc import Callable, Iterator, MappingView, Sequence, Set
from typing import Any

import pydantic_core
from werkzeug.wrappers import Response

from flask_mcp.definitions.values import rows

last_resorts: list[Callable[[object], object]] = []
"""Where an adapter adds its framework's own conversion. Each raises `TypeError` if it has none."""


def simplified(value: Any) -> Any:
    """One step towards JSON: the parts of what it returns may need the same again."""
    kind: type = type(value)
    library = kind.__module__.partition(".")[0]
    if rows.is_row(kind):
        return rows.as_dict(value)
    if library == "numpy" and hasattr(value, "tolist"):
        return _from_numpy(value)
    if library == "pandas" and kind.__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, Response):
        return body_of(value)
    if hasattr(kind, "lower_inc") and hasattr(kind, "isempty"):
        return _from_range(value)
    if isinstance(value, UserString):
        return str(value)
    is_collection = isinstance(value, Sequence | Set | MappingView)
    if is_used_up_by_reading(value) or (is_collection and not isinstance(value, _ATOMS)):
        return list(value)
    if hasattr(kind, "_asdict"):
        return value._asdict()
    try:
        return pydantic_core.to_jsonable_python(value)
    except pydantic_core.PydanticSerializationError:
        return _as_the_app_would(value)


def is_used_up_by_reading(value: object) -> bool:
    """An iterator, or a cursor, which before psycopg 3.3 is not one."""
    return isinstance(value, Iterator) or hasattr(type(value), "fetchall")


def body_of(response: Response) -> Any:
    """What `jsonify()` or `make_response()` was given."""
    if response.is_json:
        return pydantic_core.from_json(response.get_data())
    if (response.mimetype or "").startswith("text/") and not response.direct_passthrough:
        return response.get_data().decode(response.mimetype_params.get("charset", "utf-8"))
    raise TypeError(f"A response of type {response.mimetype} has no JSON form. Use a ToolResult.")


def _as_the_app_would(value: object) -> object:
    cause = None
    for convert in last_resorts:
        try:
            return convert(value)
        except TypeError as error:
            cause = error
    raise TypeError(f"A value of type {type(value).__qualname__} has no JSON form.") from cause


def _from_numpy(value: Any) -> Any:
    # `tolist()` gives a bare integer for a time in nanoseconds, and a long double as it is.
    if value.dtype.kind in "mM" and value.dtype.name.endswith("[ns]"):
        value = value.astype(value.dtype.name.replace("[ns]", "[us]"))
    elif value.dtype.kind == "f":
        value = value.astype(float)
    return value.tolist()


def _from_range(value: Any) -> dict[str, Any]:
    """A range of psycopg2 or psycopg, with the fields that SQLAlchemy's has."""
    bounds = ("[" if value.lower_inc else "(") + ("]" if value.upper_inc else ")")
    return {"lower": value.lower, "upper": value.upper, "bounds": bounds, "empty": value.isempty}


_ATOMS = (str, bytes, bytearray, memoryview)
