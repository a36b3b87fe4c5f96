"""One MCP server as its developer declared it, apart from any app."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from flask_mcp.definitions.catalog import Catalog
from flask_mcp.definitions.errors import ToolError
from flask_mcp.definitions.oauth import OAuthServer

TokenLoader = Callable[[str], Any]
UserLoader = Callable[[str, str | None], Any]
ConnectionLoader = Callable[[Any], AbstractContextManager[Any] | None]
SecretLoader = Callable[[str, str, Any], str | None]
OnBegin = Callable[[Any, Any], object]
AroundCall = Callable[[Any], AbstractContextManager[Any]]
Embedder = Callable[[list[str]], Iterable[Iterable[float]]]
ErrorHandler = Callable[[Any], ToolError | None]


@dataclass(eq=False, kw_only=True)
class ServerDefinition:
    """Its catalog, its hooks and its options. One may be served by several apps."""

    name: str
    public: bool = False
    subscriptions: bool = False
    max_tools: int | None = None
    oauth: OAuthServer | None = None
    orm_session: Any = None
    celery: Any = None
    logger: logging.Logger | None = None
    meta: dict[str, Any] | None = None
    icons: list[dict[str, Any]] | None = None
    catalog: Catalog = field(default_factory=Catalog)

    token_loader: TokenLoader | None = None
    user_loader: UserLoader | None = None
    connection_loader: ConnectionLoader | None = None
    secret_loader: SecretLoader | None = None
    embedder: tuple[str, Embedder] | None = None
    on_begin: list[OnBegin] = field(default_factory=list)
    around_call: list[AroundCall] = field(default_factory=list)
    error_handlers: dict[type[BaseException], ErrorHandler] = field(default_factory=dict)
