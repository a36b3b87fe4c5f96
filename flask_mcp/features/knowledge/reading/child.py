"""The process that reads files, one after another, until its parent goes."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable

import msgspec

from flask_mcp.features.knowledge.documents import clean
from flask_mcp.features.knowledge.reading.messages import (
    Failure,
    Reading,
    Request,
    Unreadable,
    receive,
    send,
)

Read = Callable[[bytes, str | None], Reading]


def main(job: str, setting: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not be taken for an answer.
    logging.disable()  # Parsers remark on each oddity of a file.
    warnings.simplefilter("ignore")
    try:
        read = _for_speech(setting) if job == "speech" else _for_documents(int(setting))
    except ImportError as error:
        extra = "audio" if job == "speech" else "knowledge"
        send(answers, f"This file needs Flask-MCP's `{extra}` extra: {error}.".encode())
        return
    send(answers, b"")
    while (message := receive(sys.stdin.buffer)) is not None:
        request = msgspec.msgpack.decode(message, type=Request)
        signal.alarm(request.seconds)  # With no handler, it ends the process even in C code.
        answer = _answer(read, request)
        signal.alarm(0)
        send(answers, msgspec.msgpack.encode(answer))


def _for_speech(model: str) -> Read:
    from flask_mcp.features.knowledge.reading.speech import Listener

    return Listener(model).read


def _for_documents(memory: int) -> Read:
    from flask_mcp.features.knowledge.reading.formats import Formats

    formats = Formats()
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    return formats.read


def _answer(read: Read, request: Request) -> Reading | Failure:
    try:
        return read(request.file, request.mime_type)
    except Unreadable as error:
        return Failure(clean(str(error))[:500])
    except MemoryError:
        return Failure("Reading the file takes more memory than a file may.", ends_the_child=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
