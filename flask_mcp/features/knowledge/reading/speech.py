"""The words of a recording."""

import io
from collections.abc import Iterator
from typing import Any

import av
import numpy
from transformers import pipeline

from flask_mcp.features.knowledge.reading import pages
from flask_mcp.features.knowledge.reading.messages import Reading, Unreadable

MAX_AUDIO_SECONDS = 6 * 3600

_SAMPLE_RATE = 16_000  # Whisper's
_WINDOW = 600 * _SAMPLE_RATE  # transcribed at a time, so that memory does not grow with length
_PCM_SCALE = 32768
# A playlist is a media file too, and would have FFmpeg open whatever it names.
_AUDIO_ONLY = {
    "protocol_whitelist": "none",
    "format_whitelist": "mp3,wav,ogg,flac,aac,mov,matroska",
}


class Listener:
    def __init__(self, model: str) -> None:
        self._whisper = pipeline("automatic-speech-recognition", model=model)

    def read(self, file: bytes, mime_type: str | None) -> Reading:
        return pages.joined(map(self._heard, _guarded(_sound(file))))

    def _heard(self, samples: Any) -> str:
        sound = {"raw": samples, "sampling_rate": _SAMPLE_RATE}
        return str(self._whisper(sound, return_timestamps=True)["text"])


def _guarded(sound: Iterator[Any]) -> Iterator[Any]:
    """A decoder may raise anything for a corrupt file."""
    try:
        yield from sound
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"The file is not readable audio: {error}") from error


def _sound(file: bytes) -> Iterator[Any]:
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
