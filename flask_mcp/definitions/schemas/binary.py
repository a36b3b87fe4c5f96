"""Bytes, as an agent writes them in an argument."""

import base64

_FROM_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n")


def decode(text: str) -> bytes:
    """Base64 in either alphabet, with or without padding and line breaks. Raises `ValueError`."""
    bare = text.translate(_FROM_URL_SAFE).rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), validate=True)
