"""One server's authorization server in one app: what its endpoints, pages and commands share."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from flask import Flask

from flask_mcp.adapters.oauth.people import People
from flask_mcp.call.runtime import Runtime
from flask_mcp.definitions.oauth import OAuthServer
from flask_mcp.definitions.users import Caller, User
from flask_mcp.features.oauth import clients, tokens
from flask_mcp.features.oauth.grants import Grant, Grants
from flask_mcp.services.database import sources
from flask_mcp.transport.auth.resource import Resource

MAX_DAYS = 3650


class Authority:
    def __init__(self, app: Flask, runtime: Runtime, options: OAuthServer) -> None:
        self.app = app
        self.runtime = runtime
        self.options = options
        self.resource = Resource(runtime)
        self.people = People(app, runtime.server, options)
        self.clients = clients.Clients(runtime.database, runtime.server.name)
        self.grants = Grants(runtime.database, runtime.server.name)

    def problems(self) -> list[str]:
        no_home = [] if self.runtime.database.has_home else [sources.NEEDS_A_HOME]
        return no_home + self.people.problems()

    def has_made(self, token: str) -> bool:
        """By its looks, so that the app's own loader never sees one of ours."""
        return tokens.kind_of(token) is not None

    def caller(self, value: str, resource: str) -> Caller | None:
        """Whose token this is, if it is good at that address."""
        token = self.grants.find(value, "access", "personal")
        if token is None or token.grant.resource not in (None, resource):
            return None
        self._note_use(token.grant)  # First, as the app's loader may take SQLite's lock.
        if (user := self.people.load(token.grant.owner, token.scopes)) is None:
            return None
        scopes = token.scopes & Caller(user).scopes
        caller = Caller(replace(user, scopes=scopes) if type(user) is User else user, value, scopes)
        caller.read_only = token.grant.read_only
        return caller

    def scopes_for(self, user: Any, asked: frozenset[str] = frozenset()) -> frozenset[str]:
        """Those that the user has. A client that names none of ours asks for all of them."""
        known = {scope for each in self.runtime.server.catalog for scope in each.scopes}
        known.update(self.options.scopes or ())
        return Caller(user).scopes & (asked & known or known)

    def for_reading(self, scopes: frozenset[str]) -> frozenset[str]:
        """Without those that only the tools that write have a use for."""
        catalog = self.runtime.server.catalog
        of_writers = {scope for each in catalog if not each.read_only for scope in each.scopes}
        return scopes - of_writers.difference(*(each.scopes for each in catalog if each.read_only))

    def personal_token(
        self,
        user: Any,
        name: str,
        *,
        scopes: frozenset[str],
        read_only: bool,
        days: int | None,
        resource: str | None,
    ) -> str:
        if not (name := clients.plain_name(name)):
            raise ValueError("Give the token a name.")
        if days is not None and not 0 < days <= MAX_DAYS:
            raise ValueError(f"A token lasts from 1 to {MAX_DAYS} days, or has no end.")
        if lacking := scopes - Caller(user).scopes:
            raise ValueError(f"The user does not have the scope {min(lacking)}.")
        return self.grants.add_personal(
            Grant(
                owner=self.people.as_owner(user),
                name=name,
                scopes=self.for_reading(scopes) if read_only else scopes,
                read_only=read_only,
                resource=resource,
                expires_at=days and time.time() + days * 24 * 3600,
            )
        )

    def _note_use(self, grant: Grant) -> None:
        try:
            self.grants.note_use(grant)
        except Exception:  # A busy or read-only database is no reason to refuse the call.
            self.runtime.logger.warning("A token's last use was not stored.", exc_info=True)


def when(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
