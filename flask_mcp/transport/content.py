"""Content for a client whose revision is older than the kind of block."""

from collections.abc import Callable
from typing import Any

import msgspec
from mcp_types.version import is_version_at_least

from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.transport.exchange import Exchange

Block = dict[str, Any]


def _describe_link(link: Block) -> str:
    heading = f"{link.get('title') or link['name']}: {link['uri']}"
    return "\n".join(filter(None, [heading, link.get("description")]))


def _describe_audio(audio: Block) -> str:
    return f"Audio ({audio['mimeType']}) that this client's protocol revision cannot carry."


# For each kind of block: the revision that brought it, and the text that stands in for it.
_NEWER_KINDS: dict[str, tuple[str, Callable[[Block], str]]] = {
    "audio": ("2025-03-26", _describe_audio),
    "resource_link": ("2025-06-18", _describe_link),
}
_REVISIONS_THAT_LACK_SOME = ("2024-11-05", "2025-03-26")


def for_the_client(exchange: Exchange, result: bytes) -> bytes:
    """A tool's or a prompt's result, with text for each block that the client would not know."""
    if exchange.version not in _REVISIONS_THAT_LACK_SOME:
        return result
    if not any(b'"%b"' % kind.encode() in result for kind in _NEWER_KINDS):
        return result
    revision = exchange.agreed_revision()
    fields: dict[str, Any] = msgspec.json.decode(result, type=dict[str, msgspec.Raw])
    if "content" in fields:
        fields["content"] = [_known(block, revision) for block in decode(fields["content"])]
    if "messages" in fields:
        fields["messages"] = [
            {**message, "content": _known(message["content"], revision)}
            for message in decode(fields["messages"])
        ]
    return encode(fields)


def _known(block: Block, revision: str) -> Block:
    if block["type"] not in _NEWER_KINDS:
        return block
    since, describe = _NEWER_KINDS[block["type"]]
    if is_version_at_least(revision, since):
        return block
    kept = {"annotations": block["annotations"]} if "annotations" in block else {}
    return {"type": "text", "text": describe(block), **kept}
