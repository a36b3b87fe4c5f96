"""Who is calling."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from typing import Any
from uuid import UUID


@dataclass(frozen=True)
class User:
    """A user, for an app that has no class of its own. Any object with an `id` does as well.

    Args:
        id: A string, an int or a UUID.
        tenant: The customer or organisation that the user belongs to, if the app has several.
        scopes: The permissions that the user has, which a tool can demand with `scopes=`.
    """

    id: Any
    tenant: Any = None
    scopes: Collection[str] = ()

    # What Flask-Login reads from `current_user`.
    is_authenticated = True
    is_active = True
    is_anonymous = False

    def get_id(self) -> str:
        """The id as a string, as Flask-Login wants it."""
        return _as_key(self.id, "id")


class Caller:
    """A user's identity, read once, so that no later use depends on an ORM session."""

    __slots__ = ("read_only", "scopes", "tenant", "token", "user", "user_id")

    def __init__(self, user: Any, token: str | None = None, scopes: Any = None) -> None:
        self.user = user
        self.token = token
        self.read_only = False
        """Whether the user gave this token no right to the tools that write."""
        self.user_id = None if user is None else _as_key(user.id, "id")
        tenant = getattr(user, "tenant", None)
        self.tenant = None if tenant is None or tenant == "" else _as_key(tenant, "tenant")
        self.scopes = scope_set(getattr(user, "scopes", None) if scopes is None else scopes)

    @property
    def identity(self) -> tuple[str, str]:
        """`(tenant, id)`: the owner of anything that is kept per user. Absent parts are empty."""
        return self.tenant or "", self.user_id or ""


def scope_set(scopes: Any) -> frozenset[str]:
    """Read a collection of scopes, or OAuth's space-separated string of them."""
    return frozenset(scopes.split() if isinstance(scopes, str) else scopes or ())


def _as_key(value: Any, role: str) -> str:
    if isinstance(value, Enum):
        return _as_key(value.value, role)
    if isinstance(value, str | int | UUID) and value != "":
        return str(value)
    if hasattr(value, "id"):
        return _as_key(value.id, role)
    raise TypeError(
        f"A user's {role} must be a non-empty string, an int, a UUID or an object with such an "
        f"`id`. This one is of type {type(value).__qualname__}."
    )


ANONYMOUS = Caller(None)
