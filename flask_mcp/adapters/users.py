"""Load a user again where there is no token of the app's to load them from."""

from typing import Any

from flask import Flask

from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.users import ANONYMOUS, Caller, User, scope_set


def remember(app: Flask, server: ServerDefinition, caller: Caller) -> dict[str, Any] | None:
    """What `recall` needs, as JSON."""
    if (user := caller.user) is None:
        return None
    is_plain, login_id = type(user) is User, login_id_of(user)
    if not (is_plain or server.user_loader or (login_id and _login_loader(app))):
        raise LookupError("A task cannot load this kind of user again. Add a @mcp.user_loader.")
    given = (getattr(user, "tenant", None), user.id)
    return {
        "identity": caller.identity,
        "plain": is_plain
        and [v if type(v) is int else k for v, k in zip(given, caller.identity, strict=True)],
        "login_id": login_id,
        "scopes": sorted(caller.scopes),
        "own_scopes": sorted(_own_scopes(user)),
    }


def recall(app: Flask, server: ServerDefinition, owner: dict[str, Any] | None) -> Caller | None:
    """The caller as the app has them now, or `None` if they are gone or locked out."""
    if owner is None:
        return ANONYMOUS
    tenant, user_id = owner["identity"]
    plain = owner["plain"] and User(
        owner["plain"][1], owner["plain"][0] or None, owner["own_scopes"]
    )
    user = load(app, server, user_id, tenant, owner["login_id"], plain or None)
    if user is None:
        return None
    lost = frozenset(owner["own_scopes"]) - _own_scopes(user)
    return Caller(user, scopes=frozenset(owner["scopes"]) - lost)


def load(
    app: Flask,
    server: ServerDefinition,
    user_id: str,
    tenant: str,
    login_id: str | None,
    plain: User | None,
) -> Any:
    """`None` for a user who is gone or deactivated, or whose Flask-Login id has changed."""
    user = _find(app, server, user_id, tenant, login_id, plain)
    if not says(user, "is_active") or login_id_of(user) != login_id:
        return None
    return user if Caller(user).identity == (tenant, user_id) else None


def named(
    app: Flask, server: ServerDefinition, user_id: str, tenant: str, scopes: frozenset[str]
) -> Any:
    """The user that a shell command means, or `None`."""
    plain = User(user_id, tenant or None, scopes) if login_manager(app) is None else None
    user = _find(app, server, user_id, tenant, user_id, plain)
    return user if says(user, "is_active") and tenant in ("", Caller(user).tenant) else None


def _find(
    app: Flask,
    server: ServerDefinition,
    user_id: str,
    tenant: str,
    login_id: str | None,
    plain: User | None,
) -> Any:
    if server.user_loader is not None:
        return server.user_loader(user_id, tenant or None)
    if plain is not None:
        return plain
    if (loader := _login_loader(app)) is None or login_id is None:
        raise LookupError("This kind of user cannot be loaded again. Add a @mcp.user_loader.")
    return loader(login_id)


def says(user: Any, flag: str) -> bool:
    """A user without the flag has it. In old apps it is a method, which would always be true."""
    if user is None or user is False:
        return False
    value = getattr(user, flag, True)
    return bool(value() if callable(value) else value)


def login_id_of(user: Any) -> str | None:
    return str(user.get_id()) if hasattr(user, "get_id") else None


def login_manager(app: Flask) -> Any:
    """Flask-Login's, or `None`."""
    return getattr(app, "login_manager", None)


def _own_scopes(user: Any) -> frozenset[str]:
    return scope_set(getattr(user, "scopes", None))


def _login_loader(app: Flask) -> Any:
    return getattr(login_manager(app), "user_callback", None)
