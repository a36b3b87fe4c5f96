"""The decorators, and toolkits: bundles of what they declare."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, overload

from flask_mcp.definitions.catalog import Catalog
from flask_mcp.definitions.openapi import documents, remote
from flask_mcp.definitions.openapi.tools import Selection, shared_options
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.powers import OAuth2ClientCredentials, PowerOptions, Powers
from flask_mcp.definitions.prompts import compile_completion, compile_prompt
from flask_mcp.definitions.resources import ResourceOptions, compile_resource
from flask_mcp.definitions.tools import CommonOptions, ToolOptions, compile_tool

F = TypeVar("F", bound=Callable[..., Any])

# A manifest may describe its package too. Any other key is more likely a misspelt power.
_FOR_PEOPLE = {
    "$schema",
    "name",
    "title",
    "description",
    "version",
    "author",
    "license",
    "homepage",
}


class Decorators(ABC):
    """What `MCP` and `Toolkit` have in common. Each decorator returns its function unchanged."""

    _powers: Powers

    @abstractmethod
    def _add(self, operation: Operation) -> None: ...

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Serve a function as a tool, which an agent can call. Use it with or without options.

        The signature and the docstring tell the model what the tool takes and does. A parameter
        of type `Context` is filled in by the library. The function is returned unchanged.
        """
        return self._declare(function, lambda each: compile_tool(each, self._powers, options))

    def resource(self, uri: str, /, **options: Unpack[ResourceOptions]) -> Callable[[F], F]:
        """Serve what a function returns at a URI, or at every URI that fits a template."""
        if not isinstance(uri, str):
            raise TypeError("A resource needs its URI, as in @mcp.resource('shop://policy').")
        decorator: Callable[[F], F] = self._declare(
            None, lambda each: compile_resource(uri, each, self._powers, options)
        )
        return decorator

    @overload
    def prompt(self, function: F, /, **options: Unpack[CommonOptions]) -> F: ...
    @overload
    def prompt(self, /, **options: Unpack[CommonOptions]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, **options: Unpack[CommonOptions]) -> Any:
        """Serve a function as a prompt: a message template that a user picks from a menu.

        The function returns a message, or a list of them.
        """
        return self._declare(function, lambda each: compile_prompt(each, self._powers, options))

    def completion(self, function: F, /) -> F:
        """Register a function that suggests values for the arguments of prompts and templates.

        It takes any of `ref`, `argument`, `value` and `arguments`, and returns a list of strings.
        """
        self._add(compile_completion(function, self._powers))
        return function

    def _declare(self, function: Any, compile: Callable[[Any], Operation]) -> Any:
        def decorate(function: F) -> F:
            if not callable(function):
                raise TypeError(f"Options go by keyword: write name={function!r}.")
            self._add(compile(function))
            return function

        return decorate if function is None else decorate(function)


class Toolkit(Decorators):
    """A bundle of tools that declares the secrets and hosts that it needs.

    It needs no app until `MCP.register_toolkit` serves it, so it can be shipped as a package.
    """

    def __init__(self, id: str, **powers: Unpack[PowerOptions]) -> None:
        self._powers = Powers(id, powers)
        self._catalog = Catalog()

    @property
    def id(self) -> str:
        """The prefix of its tools' names, and the name under which its secrets are kept."""
        return self._powers.id

    @classmethod
    def from_manifest(cls, path: str | os.PathLike[str]) -> Self:
        """Read the id and the powers from a `manifest.json`, or from the one in a folder."""
        file = Path(path, "manifest.json") if Path(path).is_dir() else Path(path)
        try:
            fields = json.loads(file.read_bytes(), object_pairs_hook=_lower_case_keys)
            if not isinstance(fields, dict) or "id" not in fields:
                raise ValueError('a manifest is an object with an "id".')
            if fields.get("auth") is not None:
                fields["auth"] = _auth(fields["auth"])
            return cls(**{key: value for key, value in fields.items() if key not in _FOR_PEOPLE})
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"{file}: {error}") from None

    @classmethod
    def from_openapi(
        cls,
        id: str,
        spec: Mapping[str, Any] | str | os.PathLike[str],
        *,
        base_url: str,
        methods: Collection[str] = ("GET",),
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, str] | None = None,
        options: ToolOptions | None = None,
        **powers: Unpack[PowerOptions],
    ) -> Self:
        """Make a toolkit that calls another service's API, with a tool for each operation.

        Args:
            id: The toolkit's id.
            spec: An OpenAPI 3.0, 3.1 or Swagger 2 document, or the path of its JSON or YAML file.
            base_url: Where the API is. If this has no path, the document's base path is added.
            methods: The HTTP methods to expose.
            include: Patterns of paths, tags, operation ids or tools' names. If given, only the
                operations that match are exposed.
            exclude: Patterns of the operations to leave out.
            headers: Sent with every request. `{NAME}` stands for the caller's secret of that name.
            params: The same, for the query string.
            options: Options for every tool, such as `{"timeout": 10}`.
            **powers: Further declarations. With neither `egress` nor `internal_egress`, an HTTPS
                `base_url` is the one host that the toolkit may reach.
        """
        service = remote.Service(documents.read(spec), base_url, headers or {}, params or {})
        toolkit = cls(id, **service.with_its_needs(powers))
        service.check_is_reachable(toolkit._powers)
        selection, shared = Selection(methods, include, exclude), shared_options(options or {})
        for operation in remote.compile_tools(service, selection, toolkit._powers, shared):
            toolkit._add(operation)
        if not list(toolkit._catalog):
            raise ValueError(f"{id!r} gets no tools. See methods=, include= and the log.")
        return toolkit

    def _add(self, operation: Operation) -> None:
        self._catalog.add(operation)


def register(toolkit: Toolkit, catalog: Catalog) -> None:
    """Serve all that the toolkit has, and all that it is given later."""
    if not list(toolkit._catalog):
        raise ValueError(
            f"The toolkit {toolkit.id!r} has no tools. Import the module that declares them "
            "before you register it."
        )
    if toolkit.id in {operation.powers.id for operation in catalog}:
        raise ValueError(f"A toolkit with the id {toolkit.id!r} is already registered.")
    toolkit._catalog.watch(catalog.add)


def _lower_case_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key.strip().lower(), value) is not value:
            raise ValueError(f"{key}: is given twice.")
    return fields


def _auth(fields: Any) -> OAuth2ClientCredentials:
    if not isinstance(fields, dict) or not all(isinstance(v, str | None) for v in fields.values()):
        raise ValueError("auth: must be an object whose values are strings.")
    if str(fields.pop("type", "oauth2_client_credentials")).lower() != "oauth2_client_credentials":
        raise ValueError('auth.type: the only one is "oauth2_client_credentials".')
    return OAuth2ClientCredentials(**fields)
