"""The text of a file. A child process reads it, so that a bad file can end only that process."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Self

import msgspec

from flask_mcp.features.knowledge.reading.messages import (
    Failure,
    Reading,
    Request,
    Unreadable,
    receive,
    send,
)

MAX_MEMORY = 2 * 2**30
MAX_SECONDS = 600
MAX_SECONDS_FOR_SPEECH = 10 * 3600


class Unavailable(Exception):
    """The fault is this machine's, such as a missing extra or model."""


class Reader:
    """Keeps its child from one file to the next, since loading the libraries takes seconds."""

    def __init__(self, speech_model: str) -> None:
        self._speech_model = speech_model
        self._child: subprocess.Popen[bytes] | None = None
        self._is_for_speech = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_the_child()

    def read(self, file: bytes, mime_type: str | None) -> Reading:
        is_speech = (mime_type or "").lower().startswith("audio/")
        if self._child is None or is_speech != self._is_for_speech:
            self._start_a_child(is_speech)
        seconds = MAX_SECONDS_FOR_SPEECH if is_speech else MAX_SECONDS
        answer = self._ask(Request(file, mime_type, seconds))
        if isinstance(answer, Reading):
            return answer
        code = self._end_the_child() if answer is None or answer.ends_the_child else None
        if answer is not None:
            raise Unreadable(answer.message)
        if code == -signal.SIGALRM:
            raise Unreadable(f"Reading the file took more than {seconds} seconds.")
        if code in (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP):
            raise Unavailable("The reader was stopped.")
        raise Unreadable(f"The file ended its reader, with the exit code {code}.")

    def _start_a_child(self, is_speech: bool) -> None:
        self._end_the_child()
        job = ["speech", self._speech_model] if is_speech else ["documents", str(MAX_MEMORY)]
        self._is_for_speech = is_speech
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}.child", *job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Each thread of OpenBLAS would reserve memory that counts towards the limit.
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(sys.path),
                "OPENBLAS_NUM_THREADS": "1",
            },
        )
        assert self._child.stdout is not None
        if (greeting := receive(self._child.stdout)) != b"":
            self._end_the_child()
            raise Unavailable(greeting.decode() if greeting else "The reader did not start.")

    def _ask(self, request: Request) -> Reading | Failure | None:
        child = self._child
        assert child is not None and child.stdin is not None and child.stdout is not None
        with suppress(BrokenPipeError):
            send(child.stdin, msgspec.msgpack.encode(request))
        answer = receive(child.stdout)
        return None if answer is None else _answers.decode(answer)

    def _end_the_child(self) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        with suppress(BrokenPipeError), child:
            child.kill()
        return child.wait()


_answers: msgspec.msgpack.Decoder[Reading | Failure] = msgspec.msgpack.Decoder(Reading | Failure)
