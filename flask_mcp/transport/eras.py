"""Which revision of the protocol a message is in.

A 2026 message names its own. A 2025 client has agreed on one in a handshake, and sends a header.
"""

from typing import Any

from mcp_types import PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from flask_mcp import sdk
from flask_mcp.transport.parsing import Environ
from flask_mcp.transport.replies import Refusal

_NAME_PARAMS = dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")


def revision(environ: Environ, message: dict[str, Any], server: sdk.Server) -> str:
    """The protocol revision of a message, once its headers are found to agree with it."""
    header: str | None = environ.get("HTTP_MCP_PROTOCOL_VERSION")
    meta = (message.get("params") or {}).get("_meta")
    has_envelope = isinstance(meta, dict) and PROTOCOL_VERSION_META_KEY in meta
    if not has_envelope and (header is None or header in HANDSHAKE_PROTOCOL_VERSIONS):
        return header or "2025-03-26"  # The header is newer than that revision.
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


def reject(verdict: object) -> None:
    if isinstance(verdict, sdk.InboundLadderRejection):
        status = sdk.ERROR_CODE_HTTP_STATUS.get(verdict.code, 400)
        raise Refusal(status, verdict.message, code=verdict.code, data=verdict.data)
