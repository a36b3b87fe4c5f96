"""An OpenAPI or Swagger document: read from JSON or YAML, with its references followed."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

Node = Mapping[str, Any]
Spec = Mapping[str, Any] | str | os.PathLike[str]

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class RemoteReference(ValueError):
    pass


class Document:
    def __init__(self, root: Any) -> None:
        version = str(root.get("openapi") or root.get("swagger")) if is_node(root) else ""
        if not re.match(r"[23](\.|$)", version):
            raise ValueError('This is not OpenAPI 3 or Swagger 2: it has no "openapi" version.')
        self.root: Node = root
        self.is_swagger = version.startswith("2")
        self.paths: Node = root.get("paths") or {}
        self.converted: dict[Any, Any] = {}
        """What has been made of its schemas, many of which serve many operations."""
        if not is_node(self.paths):
            raise ValueError('"paths" must be an object.')

    @property
    def base_path(self) -> str:
        """What comes between the host and each of `paths`."""
        if self.is_swagger:
            return str(self.root.get("basePath") or "").rstrip("/")
        server = (self.root.get("servers") or [{}])[0]
        url = str(server.get("url", ""))
        for name, variable in (server.get("variables") or {}).items():
            url = url.replace(f"{{{name}}}", str(variable.get("default", "")))
        path = urlsplit(url).path.rstrip("/")
        return path if path.startswith("/") else ""

    def operations(self) -> Iterator[tuple[str, str, Node]]:
        """Each one's path and method, and itself with the parameters that its path shares."""
        for path, item in self.paths.items():
            if not (str(path).startswith("/") and is_node(item)):
                continue
            item = self.resolve(item)
            for key, operation in item.items():
                if str(key).upper() in METHODS and is_node(operation):
                    shared = {"shared parameters": item.get("parameters")}
                    yield path, key.upper(), {**operation, **shared}

    def resolve(self, node: Any) -> Any:
        """What a `$ref` leads to, with what stands beside it. Any other node stays as it is."""
        seen = set()
        while is_node(node) and isinstance(reference := node.get("$ref"), str):
            if reference in seen:
                raise ValueError(f"The $ref {reference!r} leads back to itself.")
            seen.add(reference)
            target, beside = self._target(reference), {k: node[k] for k in node if k != "$ref"}
            node = {**target, **beside} if beside and is_node(target) else target
        return node

    def _target(self, reference: str) -> Any:
        if not reference.startswith("#"):
            raise RemoteReference(
                f"The $ref {reference!r} points outside the document, and is not followed. "
                "Bundle the document into one file."
            )
        node: Any = self.root
        try:
            for part in unquote(reference).split("/")[1:]:
                key = part.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if key.isdigit() and key not in node else key]
        except (LookupError, TypeError):
            raise ValueError(f"The $ref {reference!r} leads nowhere.") from None
        return node


def is_node(value: Any) -> bool:
    return isinstance(value, dict | Mapping)  # The first is much the quicker test.


def read(spec: Spec) -> Document:
    """From a parsed document, or from the path of a file."""
    if isinstance(spec, Mapping):
        return Document(spec)
    if isinstance(spec, str) and re.match(r"\s*(https?://|\{)|.*\n", spec):
        raise ValueError("Give the spec as the path of a file, or as a dict. Save a URL's first.")
    data = Path(spec).read_bytes()
    try:
        return Document(_parse(_text(data)))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{spec}: {error}") from None


def _text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252")  # what an editor on Windows saves, if not Unicode


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        from flask_mcp.definitions.openapi import yaml_files

        return yaml_files.parse(text)
