"""`MCP`, the Flask extension."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import httpx2
from flask import Blueprint, Flask, abort, current_app, request
from flask.blueprints import BlueprintSetupState

from flask_mcp.adapters import mount, pages, responses
from flask_mcp.adapters.cli import commands
from flask_mcp.adapters.testing import Answerer, TestClient
from flask_mcp.adapters.views.expose import ExposedViews, ExposeOptions, ViewOptions
from flask_mcp.call.requester import StandIns
from flask_mcp.definitions import tasks, toolkits
from flask_mcp.definitions.metadata import Icons, Meta, checked_icons, checked_meta
from flask_mcp.definitions.oauth import OAuthServer
from flask_mcp.definitions.openapi.tools import Selection
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.powers import APP_TOOLKIT, PowerOptions, Powers
from flask_mcp.definitions.server import (
    AroundCall,
    ConnectionLoader,
    Embedder,
    ErrorHandler,
    OnBegin,
    SecretLoader,
    ServerDefinition,
    TokenLoader,
    UserLoader,
)
from flask_mcp.definitions.settings import Settings
from flask_mcp.definitions.users import Caller
from flask_mcp.features.announcements import Announcements
from flask_mcp.features.knowledge import Knowledge
from flask_mcp.services.database import orms
from flask_mcp.transport.bridge.dispatcher import Dispatcher
from flask_mcp.transport.replies import Refusal

if TYPE_CHECKING:
    from flask_mcp.sdk import Server as SDKServer

LoadsToken = TypeVar("LoadsToken", bound=TokenLoader)
LoadsUser = TypeVar("LoadsUser", bound=UserLoader)
LoadsConnection = TypeVar("LoadsConnection", bound=ConnectionLoader)
LoadsSecret = TypeVar("LoadsSecret", bound=SecretLoader)
Begins = TypeVar("Begins", bound=OnBegin)
Surrounds = TypeVar("Surrounds", bound=AroundCall)
Handles = TypeVar("Handles", bound=ErrorHandler)
Embeds = TypeVar("Embeds", bound=Embedder)


class MCP(toolkits.Decorators):
    """The Flask extension: an MCP server at one URL of your app.

    Args:
        app: The app to serve in. With an app factory, leave it out and call `init_app`.
        name: What clients call the server. The servers of one app need different names.
        version: The server's version, as clients are told it.
        instructions: Advice for the model on how to use the server as a whole.
        icons: The URL of an icon, or a list of icons.
        meta: The `_meta` of the server's greeting, for the client's program.
        url: The endpoint's path. It is `MCP_URL` unless given here.
        logger: The logger to use in place of the one named `flask_mcp`.
        public: Whether callers without a token are served too.
        oauth: Lets people connect an agent by logging in to the app.
        session: A SQLAlchemy scoped session for tools. Flask-SQLAlchemy's is found unasked.
        celery: The Celery app that runs tasks, in place of the web workers.
        subscriptions: Whether clients may listen for what `announce` tells.
        max_tools: How many tools are listed. Those that are left out can still be called.
        **powers: What the app's own tools may use, as a `Toolkit` would declare it.
    """

    def __init__(
        self,
        app: Flask | None = None,
        *,
        name: str = "mcp",
        version: str = "0",
        instructions: str | None = None,
        icons: Icons | None = None,
        meta: Meta | None = None,
        url: str | None = None,
        logger: logging.Logger | None = None,
        public: bool = False,
        oauth: OAuthServer | None = None,
        session: Any = None,
        celery: Any = None,
        subscriptions: bool = False,
        max_tools: int | None = None,
        **powers: Unpack[PowerOptions],
    ) -> None:
        if session is not None:
            orms.check_session(session)
        if not isinstance(oauth, OAuthServer | None):
            raise TypeError("oauth= takes an OAuthServer().")
        self._url = url
        self._powers = Powers(APP_TOOLKIT, powers, own=True)
        self._server = ServerDefinition(
            name=name,
            icons=checked_icons(icons),
            meta=checked_meta(meta),
            public=public,
            oauth=oauth,
            subscriptions=subscriptions,
            max_tools=max_tools,
            orm_session=session,
            celery=celery,
            logger=logger,
        )
        self._server.catalog.watch(self._add_the_fetch_tool)
        self._dispatcher = Dispatcher(self._server, version, instructions)
        self._exposed = ExposedViews(self._server.catalog, self._powers)
        self._server.catalog.watch(pages.Pages(self._server.catalog, self.sdk_server).notice)
        self.blueprint = Blueprint(
            "mcp_" + re.sub(r"\W", "_", name),
            __name__,
            template_folder="oauth/templates" if oauth else None,
        )
        """Register this instead of calling `init_app`, to serve at its `url_prefix`."""
        self.blueprint.record(self._register)
        if app is not None:
            self.init_app(app)

    @property
    def sdk_server(self) -> "SDKServer":
        """The SDK's low-level server, for raw handlers and middleware."""
        return self._dispatcher.sdk_server

    def init_app(self, app: Flask) -> None:
        """Serve this server in `app`, at its `url` or else at `MCP_URL`."""
        if self._server.name in mount.mounts(app):
            raise ValueError(
                f"This app has a server named {self._server.name!r}. Pass name= to MCP."
            )
        app.register_blueprint(self.blueprint)

    def register_toolkit(self, toolkit: toolkits.Toolkit) -> None:
        """Serve a toolkit. Clients see its tools under names like `weather__forecast`."""
        toolkits.register(toolkit, self._server.catalog)

    def expose(self, endpoint: str, **options: Unpack[ExposeOptions]) -> None:
        """Serve one of the app's views as a tool. The view may be added to the app later."""
        self._exposed.add(endpoint, options)

    def expose_blueprint(  # type: ignore[misc]  # Many tools cannot share the option name=.
        self,
        name: str,
        *,
        methods: Collection[str] = ("GET",),
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        **options: Unpack[ViewOptions],
    ) -> None:
        """Serve a blueprint's views as tools, and those of the blueprints within it.

        Args:
            name: The name under which the blueprint is registered.
            methods: The HTTP methods to expose.
            include: Patterns such as `"admin.*"`, of endpoints or of tools' names. If given, only
                the views that match are exposed.
            exclude: Patterns of the views to leave out.
            **options: Options for every one of the tools.
        """
        self._exposed.add_blueprint(name, Selection(methods, include, exclude), options)

    def token_loader(self, loader: LoadsToken) -> LoadsToken:
        """Register the function that says whose bearer token a request carries.

        It takes the token, and returns any object with an `id`, or `None` to refuse the request.
        """
        self._server.token_loader = loader
        return loader

    def user_loader(self, loader: LoadsUser) -> LoadsUser:
        """Register the function that loads a user by id, for OAuth tokens, tasks and `--user`.

        It takes the id and the tenant as strings, and returns the user, or `None` if they are
        gone. An app with Flask-Login needs none.
        """
        self._server.user_loader = loader
        return loader

    def connection_loader(self, loader: LoadsConnection) -> LoadsConnection:
        """Register the source of `ctx.db`, for an app with its own pool or many databases.

        It takes the user, and returns a context manager of a connection, or `None` to refuse.
        """
        if self._server.orm_session is not None:
            raise ValueError("With session=, the session has the connection. Use one or the other.")
        self._server.connection_loader = loader
        return loader

    def secret_loader(self, loader: LoadsSecret) -> LoadsSecret:
        """Register a source of secrets, which is asked before the vault or the environment.

        It takes the toolkit's id, the secret's name and the user, and returns the value or `None`.
        """
        self._server.secret_loader = loader
        return loader

    def on_begin(self, hook: Begins) -> Begins:
        """Register a function to run as each call's transaction starts, as to set a role.

        It takes the connection and the user.
        """
        self._server.on_begin.append(hook)
        return hook

    def around_call(self, hook: Surrounds) -> Surrounds:
        """Register a context manager to surround each call, its commit included.

        The hook takes the `Context` and returns the manager, which is entered where the tool runs.
        """
        self._server.around_call.append(hook)
        return hook

    def errorhandler(self, kind: type[Exception]) -> Callable[[Handles], Handles]:
        """Register the function that words exceptions of this type, and of its subclasses.

        It takes the exception, and returns the `ToolError` that the agent is to get, or `None`.
        """
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise TypeError("errorhandler takes an exception class, as in errorhandler(KeyError).")

        def register(handler: Handles) -> Handles:
            self._server.error_handlers[kind] = handler
            return handler

        return register

    def embedder(self, model: str) -> Callable[[Embeds], Embeds]:
        """Register a function to replace the knowledge base's embedding model.

        It takes a list of texts, and returns a vector for each. The name `model` is recorded with
        the data, so that vectors of different models are never compared.
        """

        def register(embed: Embeds) -> Embeds:
            self._server.embedder = (model, embed)
            return embed

        return register

    def authenticate(self) -> Any:
        """The user of the request's bearer token, in any view. Aborts as the endpoint would."""
        mounted = self._mount(current_app)
        try:
            return mounted.caller(request).user
        except Refusal as refusal:
            abort(responses.to_response(current_app, refusal.reply(), ()))

    def announce(
        self,
        uri: str | None = None,
        *,
        tools: bool = False,
        prompts: bool = False,
        resources: bool = False,
        tenant: str | int | None = None,
    ) -> None:
        """Tell subscribers that a resource or a list has changed. In a call, once it commits.

        Args:
            uri: The resource that has changed.
            tools: Whether the list of tools has changed.
            prompts: Whether the list of prompts has changed.
            resources: Whether the list of resources has changed.
            tenant: Tell only this tenant's users.
        """
        changed = {"tools": tools, "prompts": prompts, "resources": resources}
        change = {
            "uri": uri,
            "lists": [name for name, has_changed in changed.items() if has_changed],
            "tenant": None if tenant is None else str(tenant),
        }
        self._mount(current_app).runtime.feature(Announcements).announce(change)

    def process_knowledge(
        self, *, url: str | None = None, transport: httpx2.BaseTransport | None = None
    ) -> dict[str, int]:
        """Do what `flask mcp knowledge process` does, in an app context. For Celery or cron."""
        runtime = self._mount(current_app).runtime.on_database(url)
        return runtime.feature(Knowledge).base.process(transport)

    def test_client(
        self,
        app: Flask,
        user: Any = None,
        *,
        token: str | None = None,
        secrets: Mapping[str, str | None] | None = None,
        transport: httpx2.BaseTransport | None = None,
        answer: Answerer | None = None,
        url: str | None = None,
    ) -> TestClient:
        """Make a client that calls this server in process, through the app's hooks.

        Args:
            app: The app that this server is set up in.
            user: Call as this user, without the token loader.
            token: Call with this token, through the token loader.
            secrets: Values by name, which replace every source of secrets.
            transport: Replaces the network of `ctx.fetch`. Declared hosts are still enforced.
            answer: Answers the tool's questions. It takes the request as a dict, with its `method`
                and `params`, and returns the client's result.
            url: The path or URL to call, for a prefix with variables or for another host.
        """
        caller = Caller(user)
        stand_ins = StandIns(None if user is None else lambda: caller, secrets, transport)
        url = url or self._mount(app).path
        return TestClient(app, url, self._server.catalog, stand_ins, token, answer)

    def _add(self, operation: Operation) -> None:
        self._server.catalog.add(operation)

    def _add_the_fetch_tool(self, operation: Operation) -> None:
        known = self._server.catalog.by_kind["tool"].get(tasks.FETCH_TOOL)
        if operation.task is True and not (known and known.fetches_a_task):
            self._add(tasks.fetch_tool(Powers(APP_TOOLKIT, {}, own=True)))

    def _mount(self, app: Flask) -> mount.Mount:
        mounted = mount.mounts(app).get(self._server.name)
        if mounted is None or mounted.runtime.server is not self._server:
            raise RuntimeError("This MCP is not set up for that app. Call mcp.init_app(app).")
        return mounted

    def _register(self, state: BlueprintSetupState) -> None:
        app: Any = state.app
        settings = Settings.read(app.config)
        path = state.url_prefix or self._url or settings.url
        mount.attach(state, path, self._server, self._dispatcher, settings, self._exposed)
        app.cli.add_command(commands)
