"""The text of a file: read from a PDF, heard in a recording, or just decoded."""

import io
from collections.abc import Iterator
from functools import cache
from typing import Any

from werkzeug.http import parse_options_header

from flask_mcp.features.knowledge.documents import MAX_TEXT_LENGTH, clean

MAX_AUDIO_SECONDS = 6 * 3600

_SAMPLE_RATE = 16_000  # Whisper's
_WINDOW = 600 * _SAMPLE_RATE  # transcribed at a time, so that memory does not grow with length
_PCM_SCALE = 32768
# A playlist is a media file too, and would have FFmpeg open whatever it names.
_AUDIO_ONLY = {
    "protocol_whitelist": "none",
    "format_whitelist": "mp3,wav,ogg,flac,aac,mov,matroska",
}


class Unreadable(Exception):
    """The fault is the file's, so trying again would not help."""


def text_of(file: bytes, mime_type: str, speech_model: str) -> str:
    kind, options = parse_options_header(mime_type.lower())
    if kind == "application/pdf":
        parts = _guarded(_pages(file), "PDF")
    elif kind.startswith("audio/"):
        parts = _transcript(file, speech_model)
    elif kind.startswith("text/") or kind == "application/json":
        parts = _guarded(map(file.decode, [options.get("charset", "utf-8")]), "text")
    else:
        raise Unreadable(f"No text can be got from {kind}. Set mime_type, or capture_only.")
    text = io.StringIO()
    for part in parts:
        text.write(f"{part}\n\n")
        if text.tell() > MAX_TEXT_LENGTH:
            raise Unreadable(f"The file has more than {MAX_TEXT_LENGTH} characters of text.")
    if not (found := clean(text.getvalue())):
        raise Unreadable("The file has no text. A scan needs OCR first.")
    return str(found)


def _guarded(reading: Iterator[Any], what: str) -> Iterator[Any]:
    """A parser may raise anything for a corrupt file."""
    try:
        yield from reading
    except (ImportError, Unreadable):
        raise
    except Exception as error:
        raise Unreadable(f"The file is not readable {what}: {error}") from error


def _pages(file: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    for page in PdfReader(io.BytesIO(file)).pages:
        yield page.extract_text()


def _transcript(file: bytes, model: str) -> Iterator[str]:
    for samples in _guarded(_sound(file), "audio"):
        heard = _whisper(model)(
            {"raw": samples, "sampling_rate": _SAMPLE_RATE}, return_timestamps=True
        )
        yield heard["text"]


def _sound(file: bytes) -> Iterator[Any]:
    try:
        import av
        import numpy
    except ImportError:
        raise ImportError("Transcripts need Flask-MCP's `audio` extra. Install it.") from None
    resampler, waiting = av.AudioResampler("s16", "mono", _SAMPLE_RATE), av.AudioFifo()

    def take() -> Any:
        return waiting.read().to_ndarray()[0].astype(numpy.float32) / _PCM_SCALE

    with av.open(io.BytesIO(file), options=_AUDIO_ONLY) as container:
        for frame in container.decode(audio=0):
            for resampled in resampler.resample(frame):
                resampled.pts = None
                waiting.write(resampled)
            if waiting.samples_written > MAX_AUDIO_SECONDS * _SAMPLE_RATE:
                raise Unreadable(f"The recording is longer than {MAX_AUDIO_SECONDS // 3600} hours.")
            if waiting.samples >= _WINDOW:
                yield take()
    if waiting.samples:
        yield take()


@cache
def _whisper(model: str) -> Any:
    from transformers import pipeline

    return pipeline("automatic-speech-recognition", model=model)
