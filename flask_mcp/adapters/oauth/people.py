"""The app's users: who is at the browser, and who a grant belongs to."""

from typing import Any
from urllib.parse import urlencode

from flask import Flask, redirect

from flask_mcp.adapters import compat, users
from flask_mcp.definitions.oauth import OAuthServer
from flask_mcp.definitions.server import ServerDefinition
from flask_mcp.definitions.users import Caller, User
from flask_mcp.features.oauth.grants import Owner

_NAMES = ("email", "username", "name")


class People:
    def __init__(self, app: Flask, server: ServerDefinition, options: OAuthServer) -> None:
        self._app = app
        self._server = server
        self._options = options

    @property
    def _login_manager(self) -> Any:
        return users.login_manager(self._app)

    def problems(self) -> list[str]:
        found = []
        if not self._app.secret_key:
            found.append("OAuth needs a SECRET_KEY.")
        if self._login_manager is None and not (
            self._options.current_user and self._options.login_url
        ):
            found.append("Without Flask-Login, pass current_user= and login_url= to OAuthServer.")
        return found

    def at_the_browser(self) -> Any:
        """The user who is logged in, or `None`."""
        if self._options.current_user is not None:
            user = self._options.current_user()
        else:
            from flask_login import current_user

            user = current_user
        user = compat.behind_a_proxy(user)
        return user if users.says(user, "is_authenticated") else None

    def to_login(self, back_to: str) -> Any:
        login_url = self._options.login_url
        if login_url is None:
            return self._login_manager.unauthorized()
        if callable(login_url):
            return redirect(login_url(back_to))
        joiner = "&" if "?" in login_url else "?"
        return redirect(login_url + joiner + urlencode({"next": back_to}))

    def as_owner(self, user: Any) -> Owner:
        tenant, user_id = Caller(user).identity
        # Wherever a loader knows the user, it is asked again, so that a deletion is noticed.
        is_flask_logins = self._options.current_user is None and self._login_manager is not None
        is_plain = type(user) is User and not (is_flask_logins or self._server.user_loader)
        return Owner(user_id, tenant, users.login_id_of(user), is_plain)

    def load(self, owner: Owner, scopes: frozenset[str]) -> Any:
        """The owner as the app has them now, or `None` if they are gone or locked out."""
        user_id, tenant, login_id, is_plain = owner
        plain = User(user_id, tenant or None, scopes) if is_plain else None
        return users.load(self._app, self._server, user_id, tenant, login_id, plain)


def name_of(user: Any) -> str:
    names = (getattr(user, attribute, None) for attribute in _NAMES)
    return next((name for name in names if name and isinstance(name, str)), str(user.id))
