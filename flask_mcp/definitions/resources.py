"""Compile a function into a resource, or into a template of resources."""

import re
from collections.abc import Mapping
from functools import cache, partial
from pathlib import PurePath
from typing import Any

from flask_mcp import sdk
from flask_mcp.definitions import uris
from flask_mcp.definitions.errors import LibraryError
from flask_mcp.definitions.metadata import checked_meta, with_meta
from flask_mcp.definitions.operations import Function, Operation
from flask_mcp.definitions.powers import Powers
from flask_mcp.definitions.schemas.arguments import TextArguments
from flask_mcp.definitions.schemas.signatures import Signature
from flask_mcp.definitions.tools import CommonOptions, common_fields, labels
from flask_mcp.definitions.ui import usual_mime_type
from flask_mcp.definitions.values.encoding import encode
from flask_mcp.definitions.values.results import Scrub

_NAMES_A_PATH = re.compile("path|file|dir|folder", re.IGNORECASE)
_normalised = cache(uris.normalised)  # only for declared URIs, of which there are few


class ResourceOptions(CommonOptions, total=False):
    """The options of a resource, beside the `CommonOptions`.

    Args:
        mime_type: The type of its contents, such as `"text/markdown"`.
    """

    mime_type: str | None


def compile_resource(
    uri: str, function: Function, powers: Powers, options: ResourceOptions
) -> Operation:
    signature = Signature(function)
    if ":" not in uri:
        raise ValueError(f"{uri!r} is not a URI. Give it a scheme, as in 'shop://{uri}'.")
    template = sdk.UriTemplate.parse(uri) if sdk.UriTemplate.is_template(uri) else None
    variables = set(template.variable_names if template else ())
    if variables != signature.parameters.keys():
        wanted = ", ".join(sorted(variables)) or "none"
        raise signature.unusable(f"its parameters must be the variables of {uri!r}: {wanted}")
    mime_type = options.get("mime_type") or usual_mime_type(uri)
    return Operation(
        kind="template" if template else "resource",
        name=uri,
        template=template,
        arguments=TextArguments(signature),
        encoder=partial(_encode, mime_type, checked_meta(options.get("meta"))),
        listing={
            "uriTemplate" if template else "uri": uri,
            "name": powers.prefix + (options.get("name") or signature.name),
            **labels(signature, options),
            "mimeType": mime_type,
        },
        **common_fields(function, signature, powers, options, ResourceOptions),
    )


def find(resources: Mapping[str, Operation], uri: str) -> Operation | None:
    """The resource at `uri`, however the client has spelled it."""
    if uri in resources or not resources:
        return resources.get(uri)
    wanted = uris.normalised(uri)
    return next((each for name, each in resources.items() if _normalised(name) == wanted), None)


def match(template: sdk.UriTemplate, uri: str) -> dict[str, Any] | None:
    """The template's variables in `uri`, unless one would lead out of a folder."""
    variables = uris.variables(template, uri)
    for name, value in (variables or {}).items():
        path = value if isinstance(value, str) else "/".join(value)
        if "\0" in path or sdk.contains_path_traversal(path):
            return None
        is_free_text = name in template.query_variable_names and not _NAMES_A_PATH.search(name)
        if _is_absolute(path) and not is_free_text:
            return None
    return variables


def _is_absolute(path: str) -> bool:
    # The SDK takes any `x:y` for a path on a drive, which it is only on Windows.
    is_an_id = path[1:2] == ":" and path[2:3] not in ("/", "\\") and not PurePath(path).drive
    return sdk.is_absolute_path(path) and not (is_an_id and path[0].isalpha())


def not_found() -> LibraryError:
    return LibraryError("Resource not found", code="NOT_FOUND")


def _encode(
    mime_type: str | None, meta: Any, value: Any, scrub: Scrub, params: dict[str, Any], /
) -> bytes:
    if value is None:
        raise not_found()
    if isinstance(value, bytes | bytearray | memoryview):
        field, content, usual = b"blob", encode(value), "application/octet-stream"
    elif isinstance(value, str):
        field, content, usual = b"text", scrub(encode(value)), "text/plain"
    else:
        field, content, usual = b"text", encode(scrub(encode(value)).decode()), "application/json"
    uri, kind = encode(params["uri"]), encode(mime_type or usual)
    item = b'{"uri":%b,"mimeType":%b,"%b":%b}' % (uri, kind, field, content)
    return b'{"contents":[%b]}' % with_meta(item, meta, scrub)
