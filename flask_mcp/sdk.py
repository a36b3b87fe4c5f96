"""Every name that we take from the MCP SDK, so that an SDK upgrade has one place to look."""

import re
from typing import Any

from mcp.server import Server, ServerRequestContext
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.connection import Connection, allowed_log_levels
from mcp.server.elicitation import render_elicitation_schema
from mcp.server.lowlevel.server import NotificationOptions
from mcp.server.request_state import AESGCMRequestStateCodec, InvalidRequestState
from mcp.server.runner import ServerRunner
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.inbound import (
    ERROR_CODE_HTTP_STATUS,
    InboundLadderRejection,
    classify_inbound_request,
    encode_header_value,
    find_invalid_x_mcp_header,
    mcp_param_headers,
    unsupported_protocol_version_rejection,
    validate_mcp_param_headers,
    x_mcp_header_map,
)
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.path_security import contains_path_traversal, is_absolute_path
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp.shared.uri_template import UriTemplate

__all__ = [
    "ERROR_CODE_HTTP_STATUS",
    "SUBSCRIPTION_ID_META_KEY",
    "AESGCMRequestStateCodec",
    "AccessToken",
    "AuthenticatedUser",
    "Connection",
    "InboundLadderRejection",
    "InvalidRequestState",
    "MCPError",
    "NoBackChannelError",
    "NotificationOptions",
    "Server",
    "ServerMessageMetadata",
    "ServerRequestContext",
    "ServerRunner",
    "UriTemplate",
    "allowed_log_levels",
    "auth_context_var",
    "classify_inbound_request",
    "contains_path_traversal",
    "encode_header_value",
    "is_absolute_path",
    "mcp_param_headers",
    "problem_with_header_parameters",
    "progress_token_from_params",
    "render_elicitation_schema",
    "take_tracing",
    "unsupported_protocol_version_rejection",
    "validate_mcp_param_headers",
    "x_mcp_header_map",
]


def problem_with_header_parameters(schema: dict[str, Any]) -> str | None:
    """The protocol allows more in a header's name than gunicorn, nginx or Apache pass on."""
    if problem := find_invalid_x_mcp_header(schema):
        return problem
    for name in x_mcp_header_map(schema).values():
        if (usable := re.sub(r"[^A-Za-z0-9-]", "-", name)) != name:
            return f"web servers drop a header named like x-mcp-header {name!r}. Use {usable!r}"
    return None


def take_tracing(server: Server[Any]) -> list[Any]:
    """Empty a new server's middleware, and return the SDK's own, which is OpenTelemetry's.

    Any other was patched in by a library such as Sentry, for the SDK's ASGI transport. It expects
    a Starlette request, and would report each refusal as a crash.
    """
    own = [each for each in server.middleware if type(each).__module__.startswith("mcp.")]
    server.middleware.clear()
    return own
