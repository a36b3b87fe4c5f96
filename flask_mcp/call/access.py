"""Who may see an operation, and who may call it."""

from flask_mcp.call.requester import Requester
from flask_mcp.definitions import resources
from flask_mcp.definitions.catalog import Catalog
from flask_mcp.definitions.errors import InsufficientScope, Unauthorized
from flask_mcp.definitions.operations import Kind, Operation


def is_visible(operation: Operation, requester: Requester) -> bool:
    if requester.caller.read_only and not operation.read_only:
        return False
    try:
        return operation.visible is None or bool(operation.visible(requester.caller.user))
    except Exception:
        requester.logger.exception("visible= of %s failed, so it stays hidden.", operation.name)
        return False


def find(catalog: Catalog, kind: Kind, name: str, requester: Requester) -> Operation | None:
    """A hidden operation is exactly as absent as one that does not exist."""
    operation = catalog.by_kind[kind].get(name)
    return operation if operation and is_visible(operation, requester) else None


def find_resource(
    catalog: Catalog, uri: str, requester: Requester
) -> tuple[Operation, dict[str, object]] | None:
    """The resource that serves a URI, and the arguments that the URI holds."""
    if exact := resources.find(catalog.by_kind["resource"], uri):
        return (exact, {}) if is_visible(exact, requester) else None
    for operation in catalog.by_kind["template"].values():
        variables = resources.match(operation.template, uri) if operation.template else None
        if variables is not None:
            # The first that fits decides, so that a wider template never serves a hidden URI.
            return (operation, variables) if is_visible(operation, requester) else None
    return None


def check_scopes(operation: Operation, requester: Requester) -> None:
    if not operation.scopes <= requester.caller.scopes:
        if requester.caller.user is None:
            raise Unauthorized("This call needs a bearer token.")
        raise InsufficientScope(operation.scopes)
