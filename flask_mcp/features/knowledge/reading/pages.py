"""Join the parts of a file into one text, and tell what is missing from it."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby

from flask_mcp.features.knowledge.documents import MAX_TEXT_LENGTH, clean
from flask_mcp.features.knowledge.reading.messages import Reading, Unreadable

_BREAK = "\n\n"


def joined(parts: Iterable[str], *, are_pages: bool = False) -> Reading:
    texts, length = [], 0
    for part in map(clean, parts):
        texts.append(part and part + _BREAK)
        if (length := length + len(texts[-1])) > MAX_TEXT_LENGTH + len(_BREAK):
            raise Unreadable(f"The file has more than {MAX_TEXT_LENGTH} characters of text.")
    if not length:
        raise Unreadable("The file has no text. A scan needs OCR first.")
    text = "".join(texts).removesuffix(_BREAK)
    if not are_pages:
        return Reading(text)
    empty = [number for number, each in enumerate(texts, 1) if not each]
    warning = f"These pages gave no text, and may be scans: {ranges(empty)}." if empty else None
    return Reading(text, None, list(accumulate(map(len, texts[:-1]), initial=0)), warning)


def ranges(numbers: Sequence[int]) -> str:
    """Such as `1-3, 7`."""
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in spans)
