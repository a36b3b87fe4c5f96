"""What the reader and its child tell each other."""

from typing import IO

from msgspec import Struct

_HEADER = 8


class Unreadable(Exception):
    """The fault is the file's, so trying again would not help."""


class Request(Struct):
    file: bytes
    mime_type: str | None
    seconds: int


class Reading(Struct, tag=True):
    text: str
    mime_type: str | None = None
    page_starts: list[int] | None = None
    warning: str | None = None


class Failure(Struct, tag=True):
    message: str
    ends_the_child: bool = False


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_HEADER))
    pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """`None` if the other side has gone."""
    if len(header := pipe.read(_HEADER)) < _HEADER:
        return None
    message = pipe.read(size := int.from_bytes(header))
    return message if len(message) == size else None
