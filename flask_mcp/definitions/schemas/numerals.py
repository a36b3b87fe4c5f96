"""JSON numbers with more digits than a float holds, kept whole for `Decimal` arguments."""

import math
from typing import Any

import msgspec

from flask_mcp.definitions.schemas.shapes import Shape

_DIGITS_OF_A_FLOAT = 15


class Numeral(float):
    """A float that remembers how it was written. All but a `Decimal` argument see the float.

    So does the digest of a call's arguments, which has to match those that are already stored.
    """

    __slots__ = ("text",)
    text: str


def decode_exactly(document: bytes | str) -> Any:
    """Decode JSON, with a `Numeral` for each number that a float might round."""
    return _decoder.decode(document)


def as_written(value: Any) -> Any:
    """Copy `value` so that it encodes with every digit, for `decode_exactly` to read back."""
    if type(value) is dict:
        return {name: as_written(item) for name, item in value.items()}
    if type(value) is list:
        return [as_written(item) for item in value]
    return msgspec.Raw(value.text) if type(value) is Numeral else value


def spelled_out(value: Any, shape: Shape) -> Any:
    """Copy `value` with text for each `Numeral` that is to become a decimal.

    pydantic reads a JSON number as a float first, but takes every digit of a string.
    """
    if type(value) is Numeral:
        return value.text if shape.is_decimal else value
    if not value or not shape.has_parts:
        return value
    if type(value) is dict:
        return {name: spelled_out(item, shape.field(name)) for name, item in value.items()}
    if type(value) is list:
        return [spelled_out(item, shape.items) for item in value]
    return value


def _number(text: str) -> float:
    number = float(text)
    if len(text) <= _DIGITS_OF_A_FLOAT or not math.isfinite(number):
        return number
    numeral = Numeral(number)
    numeral.text = text
    return numeral


_decoder = msgspec.json.Decoder(float_hook=_number)
