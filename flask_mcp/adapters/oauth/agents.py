"""The page on which a user sees who has access, ends it, and makes personal tokens."""

from typing import Any

from flask import redirect, request

from flask_mcp.adapters.oauth.authority import when
from flask_mcp.adapters.oauth.pages import Page, PageError
from flask_mcp.features.call_log import CallLog
from flask_mcp.features.oauth import redirects
from flask_mcp.features.oauth.grants import Grant

RECENT_CALLS = 20


def agents(page: Page) -> Any:
    if request.method != "POST":
        return _overview(page)
    page.submitted()
    if "revoke" not in request.form:
        return _overview(page, new_token=_new_token(page))
    if request.form["revoke"] in [grant.id for grant in _grants(page)]:
        page.authority.grants.revoke(request.form["revoke"])
    return redirect(f"{page.issuer}/oauth/agents", 303)


def _grants(page: Page) -> list[Grant]:
    return page.authority.grants.of(page.owner.user_id, page.owner.tenant)


def _new_token(page: Page) -> str:
    days = request.form.get("days", "")
    if days and not (days.isdecimal() and len(days) < 10):
        raise PageError(400, "The number of days must be a whole number.")
    try:
        return page.authority.personal_token(
            page.user,
            request.form.get("name", ""),
            scopes=page.authority.scopes_for(page.user),
            read_only="read_only" in request.form,
            days=int(days) if days else None,
            resource=page.issuer,
        )
    except ValueError as error:
        raise PageError(400, str(error)) from None


def _overview(page: Page, new_token: str | None = None) -> str:
    grants = _grants(page)
    return page.render(
        "agents.html",
        agents=[_shown(page, each) for each in grants if each.client_id],
        tokens=[_shown(page, each) for each in grants if not each.client_id],
        calls=_recent_calls(page),
        new_token=new_token,
    )


def _shown(page: Page, grant: Grant) -> dict[str, Any]:
    return {
        "id": grant.id,
        "name": grant.name,
        "host": redirects.web_host(grant.client_id or ""),
        "read_only": grant.read_only,
        "permissions": page.words_for(grant.scopes),
        "created": when(grant.created_at),
        "last_used": when(grant.last_used_at),
        "expires": None if grant.client_id else when(grant.expires_at),
    }


def _recent_calls(page: Page) -> list[dict[str, Any]]:
    log = page.authority.runtime.feature(CallLog)
    return [
        {"when": when(row.finished_at), "name": row.name, "outcome": row.outcome}
        for row in log.recent(page.owner.user_id, page.owner.tenant, RECENT_CALLS)
    ]
