"""Which revision of the protocol a message is in.

A 2026 message names its own. A 2025 client has agreed on one in a handshake, and sends a header.
"""

from typing import Any

from mcp_types import PROTOCOL_VERSION_META_KEY
from mcp_types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    KNOWN_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
)

from flask_mcp import sdk
from flask_mcp.transport import batches
from flask_mcp.transport.parsing import Environ
from flask_mcp.transport.replies import Refusal

_NAME_PARAMS = dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")
_WITHOUT_A_HEADER = "2025-03-26"  # The header is newer than that revision.


def revision(environ: Environ, message: dict[str, Any], server: sdk.Server[Any]) -> str:
    """The protocol revision of a message, once its headers are found to agree with it."""
    header: str | None = environ.get("HTTP_MCP_PROTOCOL_VERSION")
    meta = (message.get("params") or {}).get("_meta")
    has_envelope = isinstance(meta, dict) and PROTOCOL_VERSION_META_KEY in meta
    if not has_envelope:
        if not header or header in HANDSHAKE_PROTOCOL_VERSIONS:
            return header or _WITHOUT_A_HEADER
        if message.get("method") == "initialize":  # Nothing is agreed yet. Its body negotiates.
            return LATEST_HANDSHAKE_VERSION
        reject(sdk.unsupported_protocol_version_rejection(header, KNOWN_PROTOCOL_VERSIONS[::-1]))
    if "id" not in message or "method" not in message:
        reject(sdk.unsupported_protocol_version_rejection(header or ""))
        return str(header)
    headers: Any = {
        "mcp-protocol-version": header,
        "mcp-method": environ.get("HTTP_MCP_METHOD"),
        "mcp-name": environ.get("HTTP_MCP_NAME"),
    }
    custom = server.get_method(message["method"])
    name_param = custom.name_param if custom else _NAME_PARAMS.get(message["method"])
    route = sdk.classify_inbound_request(message, headers=headers, name_param=name_param)
    reject(route)
    return str(header)


def check_has_batches(environ: Environ) -> None:
    if (environ.get("HTTP_MCP_PROTOCOL_VERSION") or _WITHOUT_A_HEADER) != batches.REVISION:
        raise Refusal(400, f"Send one message. Only the revision {batches.REVISION} has batches.")


def reject(verdict: object) -> None:
    """Raise if `verdict`, from one of the SDK's checks, is a rejection."""
    if isinstance(verdict, sdk.InboundLadderRejection):
        status = sdk.ERROR_CODE_HTTP_STATUS.get(verdict.code, 400)
        raise Refusal(status, verdict.message, code=verdict.code, data=verdict.data)
