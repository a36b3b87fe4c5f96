"""Serve Model Context Protocol tools from a Flask or WSGI app."""

from flask_mcp import signals
from flask_mcp.adapters.extension import MCP
from flask_mcp.adapters.oauth.verifier import JWTVerifier
from flask_mcp.call.context import Context, current_context
from flask_mcp.definitions.errors import INTERNAL_ERROR, ToolError
from flask_mcp.definitions.oauth import OAuthServer
from flask_mcp.definitions.powers import OAuth2ClientCredentials
from flask_mcp.definitions.toolkits import Toolkit
from flask_mcp.definitions.users import User
from flask_mcp.definitions.values.results import ToolResult

__all__ = [
    "INTERNAL_ERROR",
    "MCP",
    "Context",
    "JWTVerifier",
    "OAuth2ClientCredentials",
    "OAuthServer",
    "ToolError",
    "ToolResult",
    "Toolkit",
    "User",
    "current_context",
    "signals",
]
