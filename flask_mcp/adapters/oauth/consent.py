"""The page on which a user lets a client in."""

from typing import Any
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749 import OAuth2Error
from flask import request

from flask_mcp.adapters.oauth.pages import Page, PageError
from flask_mcp.adapters.oauth.protocol import Message, Server
from flask_mcp.definitions.users import scope_set
from flask_mcp.definitions.values.encoding import digest
from flask_mcp.features.oauth import clients, documents, redirects
from flask_mcp.features.oauth.grants import Grant


def authorize(page: Page) -> Any:
    shown = page.submitted() if request.method == "POST" else None
    server = Server(page.authority, page.issuer)
    try:
        message = Message(request, page.issuer, request.args)
        if shown is None:
            _fetch_document(page, message.payload.client_id or "")
        asking = server.get_consent_grant(message, page.owner)
    except OAuth2Error as error:
        if error.redirect_uri:  # One that the client has registered.
            return server.handle_error_response(None, error)
        reason = error.get_error_description()
        raise PageError(400, f"The app sent a request that is not valid. {reason}") from None
    client: clients.Client = message.client.stored
    scopes = page.authority.scopes_for(page.user, scope_set(request.args.get("scope")))
    if shown is None:
        return _ask(page, client, str(asking.redirect_uri), scopes)
    scopes, read_only = scopes.intersection(shown), "read_only" in request.form
    message.consent = Grant(
        owner=page.owner,
        name=client.name,
        scopes=page.authority.for_reading(scopes) if read_only else scopes,
        read_only=read_only,
        resource=page.issuer,
        client_id=client.id,
    )
    by = page.owner if "allow" in request.form and "deny" not in request.form else None
    return server.create_authorization_response(message, by, asking)


def _fetch_document(page: Page, client_id: str) -> None:
    if not documents.is_address(client_id):
        return
    authority, sender = page.authority, digest(*page.owner[:2])
    runtime = authority.runtime
    try:
        documents.refresh(client_id, sender, authority.clients, runtime.http_pools, runtime.logger)
    except clients.BadClient as error:
        raise PageError(400, f"This app cannot be identified. {error}") from None
    except clients.TooManyNewcomers:
        raise PageError(429, "You have tried too many new apps. Wait for a minute.") from None


def _ask(page: Page, client: clients.Client, redirect_uri: str, scopes: frozenset[str]) -> str:
    address = urlsplit(redirect_uri)
    return page.render(
        "consent.html",
        sorted(scopes),
        client_name=client.name,
        client_host=redirects.web_host(client.id) if client.source == "document" else None,
        is_unverified=client.source == "registration",
        redirect_host=redirects.web_host(redirect_uri),
        redirect_app=address.netloc if address.scheme == "http" else f"{address.scheme}:",
        permissions=page.words_for(scopes),
        can_write=any(
            not each.read_only and each.scopes <= scopes
            for each in page.authority.runtime.server.catalog
        ),
    )
