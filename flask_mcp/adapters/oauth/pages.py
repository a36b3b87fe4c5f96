"""What the two pages share: the login, the proof that a form is ours, and the headers."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from authlib.common.security import is_secure_transport
from flask import Response, abort, make_response, render_template, request

from flask_mcp.adapters import host
from flask_mcp.adapters.oauth.authority import Authority
from flask_mcp.adapters.oauth.people import name_of
from flask_mcp.definitions.users import Caller
from flask_mcp.services.database import failures
from flask_mcp.transport.auth.seals import Seals

FORM_LIFETIME = 3600

_HEADERS = {
    # No form-action: Chrome would apply it to the redirect to the client.
    "Content-Security-Policy": "frame-ancestors 'none'; base-uri 'none'",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
}


class PageError(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.message = message


class Page:
    """One request of a user who is logged in."""

    def __init__(self, authority: Authority, issuer: str, user: Any) -> None:
        self.authority = authority
        self.issuer = issuer
        self.user = user
        self.owner = authority.people.as_owner(user)
        self._seals = Seals(lambda: host.secret_keys(authority.app), authority.runtime.server.name)
        self._binding = ["form", issuer, request.path, request.query_string.hex(), *self.owner]

    def render(self, template: str, shown: Any = True, **values: Any) -> str:
        """`shown` comes back from `submitted`, whatever has changed in between."""
        hidden = {"proof": self._seals.seal(shown, self._binding, FORM_LIFETIME)}
        if "csrf" in self.authority.app.extensions:
            from flask_wtf.csrf import generate_csrf

            hidden[self.authority.app.config["WTF_CSRF_FIELD_NAME"]] = generate_csrf()
        values |= {"user": self.user, "user_name": name_of(self.user), "hidden_fields": hidden}
        return _render(self.authority, self.issuer, template, **values)

    def submitted(self) -> Any:
        """Refuse a form that we did not give to this user, for this very request."""
        shown = self._seals.open(request.form.get("proof", ""), self._binding)
        # An app with lax CORS would let another site read the proof.
        if shown is None or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            raise PageError(400, "This form has expired. Go back, reload the page and try again.")
        return shown

    def words_for(self, scopes: frozenset[str]) -> list[str]:
        """The developer's words for each scope, or else the tools that need it."""
        words, catalog = self.authority.options.scopes or {}, self.authority.runtime.server.catalog

        def by_its_tools(scope: str) -> str:
            names = [
                each.listing.get("title") or each.name.replace("_", " ")
                for each in catalog
                if scope in each.scopes and each.visible is None
            ]
            return f"Use {', '.join(names)} ({scope})" if names else scope

        return [words.get(scope) or by_its_tools(scope) for scope in sorted(scopes)]


def show(view: Callable[[Page], Any], authority: Authority, issuer: str) -> Response:
    if not (_has_a_host(issuer) and request.query_string.isascii()):  # No browser sends that.
        abort(400)
    try:
        response = make_response(_as_the_user(view, authority, issuer))
    except PageError as error:
        page = _render(authority, issuer, "error.html", message=error.message)
        response = make_response(page, error.status)
    except Exception as error:
        if hint := failures.hint(error):
            error.add_note(hint)
        raise
    response.headers.update(_HEADERS)
    return response


def _has_a_host(url: str) -> bool:
    try:
        return bool(urlsplit(url).hostname)
    except ValueError:
        return False


def _as_the_user(view: Callable[[Page], Any], authority: Authority, issuer: str) -> Any:
    for problem in authority.problems():
        raise _not_set_up(authority, problem)
    if not is_secure_transport(issuer):
        fix = "Behind a proxy, use ProxyFix or pass base_url= to OAuthServer."
        raise _not_set_up(authority, f"OAuth needs HTTPS, but this is {issuer}. {fix}")
    # An app may log in by token as well. An agent could then give itself more than it has.
    if request.headers.get("Authorization", "").lower().startswith("bearer"):
        raise PageError(403, "This page is for people, and takes no token.")
    if (user := authority.people.at_the_browser()) is None:
        here = f"{urlsplit(issuer).path}/oauth/{request.path.rpartition('/')[2]}"
        query = request.query_string.decode("latin-1")
        return authority.people.to_login(f"{here}?{query}" if query else here)
    page = Page(authority, issuer, user)
    try:  # Now, and not when the first call fails with nobody there to see it.
        again = authority.people.load(page.owner, Caller(user).scopes)
    except LookupError as error:
        raise _not_set_up(authority, repr(error)) from error
    if again is None:
        raise PageError(403, "Your account cannot connect agents.")
    return view(page)


def _not_set_up(authority: Authority, problem: str) -> PageError:
    authority.runtime.logger.error(problem)
    return PageError(500, "This site is not set up correctly. The cause is in its log.")


def _render(authority: Authority, issuer: str, template: str, **values: Any) -> str:
    name, address = authority.runtime.server.name, urlsplit(issuer)
    return render_template(
        f"flask_mcp/{template}",
        site=address.netloc if name == "mcp" else name,
        endpoint_url=issuer,
        pages=f"{address.path}/oauth",
        **values,
    )
