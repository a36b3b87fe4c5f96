"""Files as people save them, read by the real child process."""

import pytest

from flask_mcp.features.knowledge import reading
from flask_mcp.features.knowledge.reading import Reader, Unavailable
from flask_mcp.features.knowledge.reading.messages import Unreadable
from tests.support import files

GERMAN = "Grüße aus Köln. Le café coûte 5 €, très cher. Müller möchte später zurückkommen."
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
PAGE = """<html><head><meta charset="windows-1251"><style>p {{ color: red }}</style></head><body>
<script>track()</script><p>{} <a href="https://x.example/long">max_size</a></p></body></html>"""
FEED = """<?xml version="1.0"?><rss version="2.0"><channel><title>News</title><item>
<title>Rain</title><description>&lt;p&gt;It pours.&lt;/p&gt;</description>
</item></channel></rss>"""

READABLE = {
    "html": (PAGE.format("Привет").encode("cp1251"), "text/html", "Привет max_size"),
    "windows-1252": (GERMAN.encode("cp1252"), "text/plain", GERMAN),
    "utf-16": (f"{GERMAN}\r\n".encode("utf-16"), None, GERMAN),
    "a BOM": (GERMAN.encode("utf-8-sig"), "Text/Plain; charset=UTF-8", GERMAN),
    "a wrong charset": (GERMAN.encode(), "text/plain; charset=ISO-8859-1", GERMAN),
    "a late umlaut": (b"word " * 60_000 + "ü".encode(), "text/plain", "word " * 60_000 + "ü"),
    "csv": (
        "名前,住所\r\n佐藤太郎,東京\r\n".encode("cp932"),
        "text/csv",
        "| 名前 | 住所 |\n| --- | --- |\n| 佐藤太郎 | 東京 |",
    ),
    "docx": (files.docx(GERMAN, footer="Ref 77"), DOCX, f"{GERMAN}\n\nRef 77"),
    "xlsx": (files.xlsx(["00123", "NA"], [None, 5]), None, "## Sheet\n00123 | NA\n | 5"),
    "epub": (files.epub(GERMAN), "application/epub+zip", GERMAN),
    "rss": (FEED.encode(), "application/rss+xml", "# News\n\n## Rain\nIt pours."),
    "an unlabelled pdf": (files.pdf("Rent"), None, "Rent"),
    "a mislabelled pdf": (files.pdf("Rent"), "text/plain", "Rent"),
    "a Japanese pdf": (files.pdf("請求書を送ります"), None, "請求書を送ります"),
    "a ligature and a hyphen": (
        files.pdf("The \\256nal para-\ngraph"),
        None,
        "The final paragraph",
    ),
    "a form": (files.pdf("Claim", field="Ann Lee"), None, "Claim\n\nName: Ann Lee"),
}


@pytest.fixture(scope="module")
def reader():
    with Reader("unused") as one:
        yield one


@pytest.mark.parametrize("name", READABLE)
def test_a_file_gives_its_text(reader, name):
    file, mime_type, text = READABLE[name]
    found = reader.read(file, mime_type)
    assert (found.text, found.warning) == (text, None)


def test_pages_are_kept_apart_and_those_without_text_are_named(reader):
    found = reader.read(files.pdf("", "Two", "", "", "Five"), None)
    assert [found.text[found.page_starts[n] :][:4] for n in (1, 4)] == ["Two\n", "Five"]
    assert found.warning == "These pages gave no text, and may be scans: 1, 3-4."
    assert "picture" in reader.read(files.pdf("Page 1", scanned=True), None).warning
    assert reader.read(files.slides("One", "Two"), None).page_starts == [0, len("# One\n\n")]


@pytest.mark.parametrize(
    ("file", "mime_type", "cause"),
    [
        (files.pdf("", scanned=True), None, "OCR"),
        (b"", "text/plain", "no text"),
        (b"%PDF-1.4 and then nothing", None, "PDF"),
        (files.docx("Cut short")[:200], DOCX, "not readable"),
        (bytes(range(256)) * 9, "text/plain", "not text"),
        (bytes(range(256)) * 9, "image/png", "image/png"),
        (files.docx("a" * 6_000_000), DOCX, "characters|limit"),
    ],
    ids=range(7),
)
def test_a_bad_file_names_its_fault(reader, file, mime_type, cause):
    with pytest.raises(Unreadable, match=cause):
        reader.read(file, mime_type)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("MAX_SECONDS", 1, "1 seconds"), ("MAX_MEMORY", 2**29, "memory")]
)
def test_a_file_past_a_limit_fails_alone(monkeypatch, limit, value, cause):
    with Reader("unused") as reader:
        monkeypatch.setattr(reading, limit, value)
        with pytest.raises(Unreadable, match=cause):
            reader.read(files.pdf("a" * 2_000_000), None)
        monkeypatch.undo()
        assert reader.read(files.pdf("Next"), None).text == "Next"


def test_a_reader_that_cannot_start_is_no_fault_of_the_file(monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    with Reader("unused") as reader, pytest.raises(Unavailable):
        reader.read(b"words", "text/plain")
