"""MarkItDown works out what a file is, and turns it into text."""

import io
import re
import zipfile
from typing import Any, BinaryIO

import chardet
import pandas
from bs4 import BeautifulSoup
from markitdown import (
    DocumentConverter,
    DocumentConverterResult,
    FileConversionException,
    MarkItDown,
    MarkItDownException,
    StreamInfo,
    UnsupportedFormatException,
    converters,
)
from werkzeug.http import parse_options_header

from flask_mcp.features.knowledge.reading import pages, pdf
from flask_mcp.features.knowledge.reading.messages import Reading, Unreadable

_SLIDE = re.compile(r"<!-- Slide number: \d+ -->")
_MARGIN = re.compile(r"word/(header|footer)\d*\.xml")
# Servers say these of a file that they know nothing about.
_VAGUE_CHARSETS = ("", "iso-8859-1", "us-ascii")
# The targets of links are not text, and an escaped identifier would not be found.
_OPTIONS: dict[str, Any] = {
    "strip": ["a", "img"],
    "escape_underscores": False,
    "escape_asterisks": False,
    "style_map": "comment-reference => ",
}


class _Result(DocumentConverterResult):
    """Also carries a failure past MarkItDown, which would go on to read a broken PDF as text."""

    def __init__(self, outcome: Reading | Exception) -> None:
        super().__init__("")
        self.outcome = outcome


class _Converter(DocumentConverter):
    """One of MarkItDown's, with a `Reading` for its result."""

    def __init__(self, converter: DocumentConverter) -> None:
        self._converter = converter

    def accepts(self, file_stream: BinaryIO, stream_info: StreamInfo, **options: Any) -> bool:
        return self._converter.accepts(file_stream, stream_info, **options)

    def convert(self, file_stream: BinaryIO, stream_info: StreamInfo, **options: Any) -> _Result:
        try:
            reading = self.read(file_stream, stream_info, options)
        except (Unreadable, MemoryError) as error:
            return _Result(error)
        reading.mime_type = stream_info.mimetype
        return _Result(reading)

    def read(self, file: BinaryIO, info: StreamInfo, options: dict[str, Any]) -> Reading:
        return pages.joined([self._markdown(file, info, options)])

    def _markdown(self, file: BinaryIO, info: StreamInfo, options: dict[str, Any]) -> str:
        return re.sub(r"\n{3,}", "\n\n", self._converter.convert(file, info, **options).markdown)


class _Slides(_Converter):
    def read(self, file: BinaryIO, info: StreamInfo, options: dict[str, Any]) -> Reading:
        return pages.joined(_SLIDE.split(self._markdown(file, info, options))[1:], are_pages=True)


class _Sheets(_Converter):
    """MarkItDown lets pandas interpret the cells, which makes 123 of `00123` and NaN of `NA`."""

    def read(self, file: BinaryIO, info: StreamInfo, options: dict[str, Any]) -> Reading:
        sheets = pandas.read_excel(file, None, header=None, dtype=str, na_filter=False)
        return pages.joined(
            "\n".join([f"## {name}", *map(" | ".join, cells.itertuples(index=False))])
            for name, cells in sheets.items()
        )


class _Word(_Converter):
    """MarkItDown leaves out headers and footers, where a letter has its sender and its number."""

    def read(self, file: BinaryIO, info: StreamInfo, options: dict[str, Any]) -> Reading:
        body = self._markdown(file, info, options)
        with zipfile.ZipFile(file) as archive:
            margins = map(archive.read, filter(_MARGIN.fullmatch, archive.namelist()))
            lines = [
                "".join(run.get_text() or " " for run in paragraph.find_all(["t", "tab"])).strip()
                for margin in margins
                for paragraph in BeautifulSoup(margin, "xml").find_all("p")
            ]
        return pages.joined([body, *dict.fromkeys(lines)])


class _Pdf(_Converter):
    def accepts(self, file_stream: BinaryIO, stream_info: StreamInfo, **options: Any) -> bool:
        """A small PDF is valid text too, so one that is served as text would pass for it."""
        start = file_stream.read(5)
        file_stream.seek(0)
        return start == b"%PDF-" or super().accepts(file_stream, stream_info, **options)

    def read(self, file: BinaryIO, info: StreamInfo, options: dict[str, Any]) -> Reading:
        try:
            return pdf.read(file)
        except (Unreadable, MemoryError):
            raise
        except Exception as error:  # A parser may raise anything for a corrupt file.
            raise Unreadable(f"The file is not a readable PDF: {error}") from error


class _Text(_Converter):
    """MarkItDown guesses a charset from the first 64 KiB, and misreads Windows-1252."""

    def read(self, file: BinaryIO, info: StreamInfo, options: dict[str, Any]) -> Reading:
        text = _decoded(file.read(), options["served_charset"])
        in_utf8 = info.copy_and_update(charset="utf-8")
        return super().read(io.BytesIO(text.encode()), in_utf8, options)


class Formats:
    def __init__(self) -> None:
        # Its other converters send recordings to a web service, or skip parts of an archive.
        self._library = MarkItDown(enable_builtins=False)
        for converter in (  # The last is asked first.
            _Text(converters.PlainTextConverter()),
            _Text(converters.HtmlConverter()),
            _Text(converters.CsvConverter()),
            _Converter(converters.RssConverter()),
            _Converter(converters.EpubConverter()),
            _Word(converters.DocxConverter()),
            _Sheets(converters.XlsxConverter()),
            _Sheets(converters.XlsConverter()),
            _Slides(converters.PptxConverter()),
            _Pdf(converters.PdfConverter()),
        ):
            self._library.register_converter(converter)

    def read(self, file: bytes, mime_type: str | None) -> Reading:
        kind, parameters = parse_options_header((mime_type or "").lower())
        try:
            result = self._library.convert_stream(
                io.BytesIO(file),
                stream_info=StreamInfo(mimetype=kind or None),
                served_charset=parameters.get("charset", ""),
                **_OPTIONS,
            )
        except UnsupportedFormatException:
            what = kind or "this kind of file"
            raise Unreadable(f"No text can be got from {what}. Set capture_only.") from None
        except MarkItDownException as error:
            raise Unreadable(f"The file is not readable: {_cause(error)}") from None
        assert isinstance(result, _Result)
        if isinstance(result.outcome, Exception):
            raise result.outcome
        return result.outcome


def _decoded(file: bytes, served: str) -> str:
    if served not in _VAGUE_CHARSETS:
        try:
            return file.decode(served).removeprefix("\ufeff")
        except (LookupError, UnicodeError):
            pass
    charset = chardet.detect(file, max_bytes=len(file) + 1, prefer_superset=True)["encoding"]
    if charset is None:
        raise ValueError("it is not text")
    return file.decode(charset, "replace").removeprefix("\ufeff")


def _cause(error: Exception) -> object:
    attempts = error.attempts if isinstance(error, FileConversionException) else None
    return attempts[0].exc_info[1] if attempts and attempts[0].exc_info else error
