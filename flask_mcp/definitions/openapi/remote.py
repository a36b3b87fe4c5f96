"""Another service's operations as tools, which reach it through `ctx.fetch`."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from httpx2 import URL, InvalidURL

from flask_mcp.definitions.errors import LibraryError, http_error
from flask_mcp.definitions.openapi import requests, schemas
from flask_mcp.definitions.openapi.answers import Answer, is_a_login_page
from flask_mcp.definitions.openapi.documents import Document, Node, RemoteReference
from flask_mcp.definitions.openapi.inputs import Field, Inputs
from flask_mcp.definitions.openapi.operations import Documented
from flask_mcp.definitions.openapi.tools import (
    Selection,
    compile_http_tool,
    options_for,
    unique_names,
)
from flask_mcp.definitions.operations import Operation
from flask_mcp.definitions.powers import PowerOptions, Powers
from flask_mcp.definitions.schemas.arguments import invalid
from flask_mcp.definitions.schemas.signatures import Injected

_VARIABLE = re.compile(r"\{([^{}]+)\}")


class Service:
    """Where an API is, and what each request to it carries. `{NAME}` stands for a secret."""

    def __init__(
        self,
        document: Document,
        base_url: str,
        headers: Mapping[str, str],
        params: Mapping[str, str],
    ) -> None:
        try:
            url = self._url = URL(base_url)
        except InvalidURL as error:
            raise ValueError(f"base_url: {error}") from None
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            raise ValueError("base_url: write it like 'https://api.example.com/v1'.")
        self.document = document
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.params = dict(params)
        self._origin = f"{url.scheme}://{url.netloc.decode()}"
        self.base = self._origin + (url.raw_path.decode().rstrip("/") or document.base_path)

    def with_its_needs(self, powers: PowerOptions) -> PowerOptions:
        """Declare the secrets that requests carry, and the host if the toolkit names none."""
        needed = _VARIABLE.findall(" ".join([*self.headers.values(), *self.params.values()]))
        given: Any = powers.get("secrets") or []
        filled: PowerOptions = powers.copy()
        filled["secrets"] = given if isinstance(given, str) else [*given, *needed]
        if self._url.scheme == "https" and not powers.keys() & {"egress", "internal_egress"}:
            filled["egress"] = [self._url.host]
        return filled

    def check_is_reachable(self, powers: Powers) -> None:
        if not powers.may_reach(self._url):
            raise ValueError(
                f"base_url: this toolkit may not reach it. Add its host to `egress` (HTTPS only), "
                f"or pass internal_egress=[{self._origin!r}]."
            )

    def leaves_to_the_agent(self, field: Field) -> bool:
        if field.place == "header":
            return field.name.lower() not in self.headers.keys() | self._key_names
        return field.name not in self.params and field.name.lower() not in self._key_names

    @cached_property
    def _key_names(self) -> set[str]:
        root = self.document.root
        found = (root.get("components") or {}).get("securitySchemes")
        schemes = map(
            self.document.resolve, (found or root.get("securityDefinitions") or {}).values()
        )
        return {each["name"].lower() for each in schemes if each.get("type") == "apiKey"}


@dataclass
class _RemoteCall:
    service: Service
    method: str
    template: str
    inputs: Inputs

    def __call__(self, ctx: Any, arguments: dict[str, Any]) -> Any:
        def with_secrets(texts: dict[str, str]) -> dict[str, str]:
            return {
                name: _VARIABLE.sub(lambda found: ctx.require_secret(found[1]).strip(), text)
                for name, text in texts.items()
            }

        service, request = self.service, requests.build(self.inputs, arguments)
        url = service.base + self._path(request.path)
        chosen = [pair for pair in request.query if pair[0] not in service.params]
        query = urlencode([*chosen, *with_secrets(service.params).items()], quote_via=quote)
        headers = {"accept": "application/json, */*;q=0.1", **request.headers}
        headers |= {"content-type": request.content_type} if request.content_type else {}
        response = ctx.fetch(
            f"{url}{'&' if '?' in url else '?'}{query}" if query else url,
            self.method,
            headers=headers | with_secrets(service.headers),
            content=request.body or None,
            follow_redirects=False,  # At their end, a login page would pass for the answer.
        )
        return _outcome(
            Answer(response.status_code, dict(response.headers), response.content, lambda: url)
        )

    def _path(self, values: dict[str, Any]) -> str:
        """See that the values lead to this operation, and not to one that was left out."""
        texts = {name: requests.as_text(value) for name, value in values.items()}
        template = self.template.partition("#")[0]
        plain = _VARIABLE.sub(lambda found: texts.get(found[1], ""), template)
        is_taken = any(rival.fullmatch(plain) for rival in self._rivals)
        for field in (each for each in self.inputs.fields if each.place == "path"):
            segments = re.split(r"[/\\]", texts.get(field.name, ""))
            # Many servers decode %2F before they choose a route.
            spills = len(segments) > 1 and field.schema.get("format") != "path"
            if is_taken or spills or {"", ".", ".."} & {each.split(";")[0] for each in segments}:
                raise invalid("arguments", [((field.argument,), "Not valid in this path")])
        return _VARIABLE.sub(lambda found: quote(texts[found[1]], safe="/,:@"), template)

    @cached_property
    def _rivals(self) -> list[re.Pattern[str]]:
        """The paths that a server would prefer, as it does `/users/me` to `/users/{id}`."""
        start, fixed = self.template.partition("{")[0], len(_VARIABLE.sub("", self.template))
        return [
            re.compile("[^/]+".join(map(re.escape, _VARIABLE.split(path)[::2])))
            for path, method, _ in self.service.document.operations()
            if method == self.method
            and path.startswith(start)
            and len(_VARIABLE.sub("", path)) > fixed
        ]


def compile_tools(
    service: Service, selection: Selection, powers: Powers, options: Mapping[str, Any]
) -> Iterator[Operation]:
    """An operation that cannot be a tool is logged, and harms no other."""
    found = {f"{m} {path}": each for path, m, each in service.document.operations()}
    wanted = {route: _name(route, each) for route, each in found.items()}
    names = unique_names(wanted, (), 64 - len(powers.prefix))
    chosen = [
        route
        for route, each in found.items()
        if selection.takes(*route.split(" ", 1), names[route], wanted[route], *_tags(each))
    ]
    for mistake in selection.mistakes():
        raise ValueError(mistake)
    for route in chosen:
        try:
            own = options_for(route.split()[0], options) | {"name": names[route]}
            yield _compile(service, route, found[route], powers, own)
        except RemoteReference:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            reason = error if isinstance(error, ValueError) else f"It is malformed: {error!r}"
            logging.getLogger("flask_mcp").warning("%s leaves out %r. %s", powers.id, route, reason)


def _compile(
    service: Service, route: str, operation: Node, powers: Powers, options: dict[str, Any]
) -> Operation:
    (method, template), inputs = route.split(" ", 1), Inputs()
    documented = Documented(service.document, operation)
    described = {each.name: each for each in documented.parameters("path")}
    for name in dict.fromkeys(_VARIABLE.findall(template)):
        field = described.get(name) or Field(name, "path", {"type": "string"})
        inputs.add(replace(field, is_required=True))
    needs_a_cookie = any(each.is_required for each in documented.parameters("cookie"))
    if needs_a_cookie and "cookie" not in service.headers:
        raise ValueError("It needs a cookie. Give one in headers=.")
    documented.add_to(inputs, service.leaves_to_the_agent)
    inputs.needs_a_body &= method != "GET"
    inputs.add_key(options.get("idempotency_key"))
    call, schema = _RemoteCall(service, method, template, inputs), inputs.schema()

    def call_api(ctx: Injected, sent: Any) -> Any:
        return call(ctx, sent)

    options |= {"description": documented.description or route, "input": schemas.to_check(schema)}
    return compile_http_tool(call_api, powers, options, route, schemas.to_publish(schema))


def _name(route: str, operation: Node) -> str:
    return str(operation.get("operationId") or "_".join(re.findall(r"[^\W_]+", route.lower())))


def _tags(operation: Node) -> list[str]:
    return [str(each) for each in operation.get("tags") or ()]


def _outcome(answer: Answer) -> Any:
    status, location = answer.status, answer.headers.get("location", "")
    if 400 <= status < 500:
        raise answer.error()
    if 300 <= status < 400 and is_a_login_page(location):
        raise http_error(401, "The API wants a login that this toolkit does not have.")
    if status >= 500 or status in (301, 307, 308):  # These three ask for the request again.
        raise LibraryError(
            f"{URL(answer.url()).host} answered HTTP {status}.",
            code="UPSTREAM_ERROR",
            retryable=status >= 500,
            details={"status": status, **({"location": location} if location else {})},
        )
    return answer.result(as_it_is=True)
