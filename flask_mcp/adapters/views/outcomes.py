"""Whether a view did what it was asked to. For a browser's pages, the status does not say."""

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, request
from werkzeug.exceptions import HTTPException

from flask_mcp.adapters import users
from flask_mcp.adapters.views import forms
from flask_mcp.adapters.views.observation import Observation
from flask_mcp.definitions.errors import LibraryError, http_error
from flask_mcp.definitions.openapi.answers import Answer, is_a_login_page
from flask_mcp.definitions.schemas.arguments import invalid

ERROR_CATEGORIES = ("error", "errors", "danger", "failure", "fail", "critical", "fatal")


def check(
    app: Flask, answer: Answer, seen: Observation, errors: Collection[str], *, had_input: bool
) -> None:
    """Raise what went wrong, if anything did. `errors` are the categories of flashed ones."""
    status, location = answer.status, answer.headers.get("location", "")
    if status >= 500:
        if seen.error is not None and not isinstance(seen.error, HTTPException):
            raise seen.error
        raise RuntimeError(f"The view answered HTTP {status}.")
    # A view that has signed someone up may well go on to the login page.
    has_succeeded = seen.has_run and any(kind == "success" for kind, _ in seen.own_flashes)
    if 300 <= status < 400 and not has_succeeded and _is_login_page(app, location):
        told = {"messages": answer.messages} if answer.messages else None
        raise http_error(401, "This view wants a login that the caller does not have.", told)
    # A page may check its filters even when none is set.
    if seen.failed_forms and had_input and status not in (401, 403, 404):
        failed = {id(form): form for form in seen.failed_forms}.values()
        raise invalid(
            "arguments", (each for form in failed for each in forms.problems_in(form.errors))
        )
    if status >= 400:
        raise answer.error(_reason(seen.error))
    if refusals := [text for kind, text in seen.own_flashes if _is_among(kind, errors)]:
        raise LibraryError(" ".join(refusals), code="REFUSED")
    if status in (307, 308) or (status >= 300 and not seen.has_run):
        message = " ".join(
            [f"The app did not run this, and points to {location}.", *answer.messages]
        )
        raise LibraryError(message, code="REFUSED")


def check_warnings(answer: Answer, seen: Observation) -> None:
    """For a view that is known to have saved nothing. Many apps refuse with a mere warning."""
    warnings = [text for kind, text in seen.own_flashes if _is_among(kind, ("warning", "warn"))]
    if warnings and answer.status >= 300:
        raise LibraryError(" ".join(warnings), code="REFUSED")


def wanted_a_token() -> LibraryError:
    """For a task. A plain "Unauthorized" would send its user to log in again, in vain."""
    return LibraryError(
        "This view wants the caller's token, which a task does not keep. Logging in will not help.",
        code="UNAUTHORIZED",
        data="Expose the view without task=, or let its guard accept g.mcp_user.",
        severity="error",
    )


def _is_among(category: str, categories: Collection[str]) -> bool:
    """A category is often a CSS class, such as `alert alert-danger`."""
    words = {category.lower(), *re.split(r"[\s_-]+", category.lower())}
    return not words.isdisjoint(categories)


def _reason(error: Any) -> str | None:
    """The words of an `abort`, which the app's error page may leave out."""
    if not isinstance(error, HTTPException):
        return None
    words = vars(error).get("description")
    return words if isinstance(words, str) else None


def _is_login_page(app: Flask, location: str) -> bool:
    path, manager = urlsplit(location).path, users.login_manager(app)
    views = {manager.login_view, *manager.blueprint_login_views.values()} if manager else set()
    try:
        adapter: Any = app.create_url_adapter(request)
        rule = adapter.match(path.removeprefix(request.root_path), "GET", return_rule=True)[0]
    except HTTPException:
        return is_a_login_page(location) or bool({path, location.partition("?")[0]} & views)
    # By its rule, as a page of the user called "login" is no login page.
    names = (rule.rule, rule.endpoint.rpartition(".")[2])
    return any(map(is_a_login_page, names)) or bool({rule.endpoint, path} & views)
