"""An HTML page as the text that its reader would see, with its links."""

import re

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_UNSEEN = {"head", "title", "script", "style", "template", "noscript", "svg", "iframe"}
_NOT_SHOWN_AS_TEXT = {"hidden", "password", "submit", "button", "checkbox", "radio"}


def as_text(html: str) -> str:
    soup = BeautifulSoup(html, "html.parser")
    for tag in soup.find_all(True):
        if tag.name in _UNSEEN or tag.has_attr("hidden"):
            tag.extract()
        elif tag.name == "img":
            tag.replace_with(str(tag.get("alt") or ""))
        elif tag.name == "input" and str(tag.get("type")).lower() not in _NOT_SHOWN_AS_TEXT:
            tag.replace_with(f" {tag.get('value') or ''} ")
    main = soup.find("main")
    content = main if isinstance(main, Tag) else soup
    converter = MarkdownConverter(
        heading_style="atx", escape_asterisks=False, escape_underscores=False
    )
    try:
        text = converter.convert_soup(content)
    except RecursionError:  # Tags that are never closed nest without end.
        text = content.get_text("\n", strip=True)
    return re.sub(r"\n\s*\n", "\n\n", text).strip()
