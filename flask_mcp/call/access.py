"""Who may see an operation, and who may call it."""

from flask_mcp.call.scope import Scope
from flask_mcp.definitions import resources
from flask_mcp.definitions.catalog import Catalog
from flask_mcp.definitions.errors import InsufficientScope, Unauthorized
from flask_mcp.definitions.operations import Kind, Operation


def is_visible(operation: Operation, scope: Scope) -> bool:
    try:
        return operation.visible is None or bool(operation.visible(scope.caller.user))
    except Exception:
        scope.logger.exception("visible= of %s failed, so it stays hidden.", operation.name)
        return False


def find(catalog: Catalog, kind: Kind, name: str, scope: Scope) -> Operation | None:
    """A hidden operation is exactly as absent as one that does not exist."""
    operation = catalog.by_kind[kind].get(name)
    return operation if operation and is_visible(operation, scope) else None


def find_resource(
    catalog: Catalog, uri: str, scope: Scope
) -> tuple[Operation, dict[str, object]] | None:
    """The resource that serves a URI, and the arguments that the URI holds."""
    if exact := catalog.by_kind["resource"].get(uri):
        return (exact, {}) if is_visible(exact, scope) else None
    for operation in catalog.by_kind["template"].values():
        variables = resources.match(operation.template, uri) if operation.template else None
        if variables is not None:
            # The first that fits decides, so that a wider template never serves a hidden URI.
            return (operation, variables) if is_visible(operation, scope) else None
    return None


def check_scopes(operation: Operation, scope: Scope) -> None:
    if not operation.scopes <= scope.caller.scopes:
        if scope.caller.user is None:
            raise Unauthorized("This call needs a bearer token.")
        raise InsufficientScope(operation.scopes)
