"""A PDF, page by page, with the values of its form.

MarkItDown's own converter uses the same parser. But it keeps no page numbers, drops form values,
and takes columns and vertical writing for tables.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, BinaryIO

from pdfminer.converter import PDFPageAggregator
from pdfminer.layout import LAParams, LTContainer, LTImage, LTTextContainer
from pdfminer.pdfdocument import PDFPasswordIncorrect
from pdfminer.pdfinterp import PDFPageInterpreter, PDFResourceManager
from pdfminer.pdfpage import PDFPage
from pdfminer.pdftypes import resolve1
from pdfminer.psparser import PSLiteral
from pdfminer.utils import decode_text

from flask_mcp.features.knowledge.reading import pages
from flask_mcp.features.knowledge.reading.messages import Reading, Unreadable

_UNKNOWN = "\ufffd"
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_HYPHENATED = re.compile(r"(?<=[^\W\d_])[-\xad\u2010] *\n(?=([^\W\d_]))")
_A_STAMP = 100  # characters, such as a page number or a scanner's name on a scan


class _Layout(PDFPageAggregator):
    def handle_undefined_char(self, font: Any, cid: int) -> str:
        return _UNKNOWN

    def paint_path(self, *_: Any, **__: Any) -> None:
        """Drawings have no text, and a chart has thousands of them."""


def read(file: BinaryIO) -> Reading:
    partial: list[int] = []
    try:
        reading = pages.joined(_texts(file, partial), are_pages=True)
    except PDFPasswordIncorrect:
        raise Unreadable("The PDF needs a password.") from None
    if partial:
        note = f"Part of these pages is a picture or an unknown font: {pages.ranges(partial)}."
        reading.warning = " ".join(filter(None, (reading.warning, note)))
    return reading


def _texts(file: BinaryIO, partial: list[int]) -> Iterator[str]:
    resources = PDFResourceManager()
    options = LAParams(detect_vertical=True, all_texts=True)
    device = _Layout(resources, laparams=options)
    interpreter = PDFPageInterpreter(resources, device)
    for number, page in enumerate(PDFPage.get_pages(file), 1):
        interpreter.process_page(page)
        layout = device.get_result()
        items = list(_leaves(layout))
        blocks = [each.get_text() for each in items if isinstance(each, LTTextContainer)]
        text = _mended("\n".join([*blocks, *_annotations(page)]))
        pictured = sum(each.width * each.height for each in items if isinstance(each, LTImage))
        is_a_scan = len(text) < _A_STAMP and pictured > layout.width * layout.height / 2
        unknown = text.count(_UNKNOWN)
        text = text.replace(_UNKNOWN, "").strip()
        if text and (is_a_scan or unknown > len(text) / 20):
            partial.append(number)
        yield text


def _leaves(item: Any) -> Iterator[Any]:
    if isinstance(item, LTContainer) and not isinstance(item, LTTextContainer):
        for child in item:
            yield from _leaves(child)
    else:
        yield item


def _mended(text: str) -> str:
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return _HYPHENATED.sub(lambda found: "" if found[1].islower() else found[0], text)


def _annotations(page: PDFPage) -> Iterator[str]:
    """Filled fields, and comments."""
    for annotation in map(resolve1, resolve1(page.annots) or ()):
        if isinstance(annotation, dict):
            parent = resolve1(annotation.get("Parent"))
            is_a_widget = _string(annotation.get("Subtype")) == "Widget"
            field = {**parent, **annotation} if isinstance(parent, dict) else annotation
            value = _string(field.get("V") if is_a_widget else annotation.get("Contents"))
            if value not in ("", "Off"):
                label = _string(field.get("TU") or field.get("T"))
                yield f"{label}: {value}" if label else value


def _string(value: Any) -> str:
    value = resolve1(value)
    if isinstance(value, list):
        return ", ".join(map(_string, value))
    if isinstance(value, PSLiteral):
        value = value.name
    return (
        decode_text(value) if isinstance(value, bytes) else value if isinstance(value, str) else ""
    )
