"""Small files of each kind, made on the spot."""

import io
import subprocess
import zipfile

import openpyxl
import pptx

_HELVETICA = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"
_MINCHO = (
    "<< /Type /Font /Subtype /Type0 /BaseFont /HeiseiMin-W3 /Encoding /90ms-RKSJ-H "
    "/DescendantFonts [<< /Type /Font /Subtype /CIDFontType0 /BaseFont /HeiseiMin-W3 "
    "/CIDSystemInfo << /Registry (Adobe) /Ordering (Japan1) /Supplement 2 >> "
    "/FontDescriptor << /FontBBox [0 -141 1000 859] /Ascent 859 /Descent -141 >> >>] >>"
)
_PICTURE = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q "


def pdf(*pages, field=None, scanned=False):
    """A page for each text. With `scanned`, a picture fills each. `field` is a form's value."""
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
    ]
    form = f"/Annots [<< /Subtype /Widget /FT /Tx /T (Name) /V ({field}) >>]" if field else ""
    for text in pages:
        font, shown = _HELVETICA, "".join(f"({line}) Tj T* " for line in text.splitlines())
        if not text.isascii():
            font, shown = _MINCHO, f"<{text.encode('cp932').hex()}> Tj "
        content = f"{_PICTURE * scanned}BT /F1 10 Tf 12 TL 20 700 Td {shown}ET"
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {form} "
            f"/Contents {len(objects) + 2} 0 R /Resources << /Font << /F1 {font} >> >> >>",
            f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
        ]
    size = len(objects) + 1
    body, table = "%PDF-1.4\n", f"xref\n0 {size}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF"
    return f"{body}{table}{trailer}".encode()


def docx(text, footer=""):
    schemas = "http://schemas.openxmlformats.org"
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    return _zipped(
        {
            "[Content_Types].xml": f'<Types xmlns="{schemas}/package/2006/content-types">'
            f'<Override PartName="/word/document.xml" ContentType="{kind}"/></Types>',
            "word/document.xml": f'<w:document xmlns:w="{schemas}/wordprocessingml/2006/main">'
            f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body></w:document>",
            "word/footer1.xml": f'<w:ftr xmlns:w="{schemas}/wordprocessingml/2006/main">'
            f"<w:p><w:r><w:t>{footer}</w:t></w:r></w:p></w:ftr>",
        }
    )


def epub(text):
    return _zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfile full-path="a.opf"/></container>',
            "a.opf": '<package><manifest><item id="a" href="a.xhtml"/></manifest>'
            '<spine><itemref idref="a"/></spine></package>',
            "a.xhtml": f"<html><body><p>{text}</p></body></html>",
        }
    )


def xlsx(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def slides(*titles):
    deck = pptx.Presentation()
    for title in titles:
        deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = title
    deck.save(file := io.BytesIO())
    return file.getvalue()


def speech(text):
    command = ["espeak-ng", "-v", "en-us", "-s", "130", "--stdout", text]
    return subprocess.run(command, capture_output=True, check=True).stdout


def _zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()
