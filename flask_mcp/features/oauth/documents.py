"""Clients whose id is the address of their metadata. A stranger chooses that address."""

import json
import logging
import re
import time

import httpx2
from werkzeug.http import parse_cache_control_header

from flask_mcp.definitions.errors import ToolError
from flask_mcp.features.oauth import redirects
from flask_mcp.features.oauth.clients import BadClient, Client, Clients, read_metadata
from flask_mcp.services.egress import client as egress

MAX_SIZE = 16 * 1024
FETCH_SECONDS = 5
SHORTEST_CACHE, USUAL_CACHE, LONGEST_CACHE = 60, 3600, 24 * 3600

_WITH_A_PATH = re.compile(r"https://[^/?]+/[^?].*")
_DOT_SEGMENT = re.compile(r"/(\.|%2e){1,2}(/|\?|$)", re.IGNORECASE)


class _Unreachable(BadClient):
    pass


def is_address(client_id: str) -> bool:
    is_url = redirects.is_acceptable(client_id) and _WITH_A_PATH.fullmatch(client_id)
    return bool(is_url) and not _DOT_SEGMENT.search(client_id)


def refresh(
    url: str, sender: str, clients: Clients, pools: egress.Pools, logger: logging.Logger
) -> None:
    """Store the client at `url`, unless a fresh copy is there or the developer has pinned one."""
    known = clients.find(url)
    if known and (known.source != "document" or time.time() < known.fresh_until):
        return
    try:
        clients.welcome(_read(url, _fetch(url, pools)), sender)
    except _Unreachable as error:
        logger.warning("The client %s could not be fetched: %s", url, error.__cause__)
        if known is None:  # Otherwise the stale copy serves.
            raise


def _fetch(url: str, pools: egress.Pools) -> httpx2.Response:
    try:
        request = httpx2.Request("GET", url, headers={"accept": "application/json"})
        response = egress.Client(pools, egress.AnyPublicHost(), MAX_SIZE).send(
            request, time.monotonic() + FETCH_SECONDS, follow_redirects=False
        )
        return response if response.status_code in (404, 410) else response.raise_for_status()
    except (ToolError, httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        # One message for every cause, so that the page tells nothing about our network.
        raise _Unreachable("Its metadata document could not be fetched.") from error


def _read(url: str, response: httpx2.Response) -> Client:
    if response.status_code != 200:
        raise BadClient("Its metadata document is gone.")
    try:
        fields = json.loads(response.content)
    except (ValueError, RecursionError):
        raise BadClient("Its metadata document is not JSON.") from None
    name, uris = read_metadata(fields)
    if fields.get("client_id") != url:
        raise BadClient("The client_id in its metadata document is not that document's address.")
    others = fields.get("token_endpoint_auth_methods_supported")
    is_public = fields.get("token_endpoint_auth_method") in (None, "none")
    if "client_secret" in fields or not (is_public or (type(others) is list and "none" in others)):
        raise BadClient("Its metadata document must allow the auth method none, with no secret.")
    return Client(url, "document", name, uris, fresh_until=time.time() + _cache_seconds(response))


def _cache_seconds(response: httpx2.Response) -> int:
    control = parse_cache_control_header(response.headers.get("cache-control"))
    asked = 0 if "no-store" in control or "no-cache" in control else control.max_age
    return min(max(asked, SHORTEST_CACHE), LONGEST_CACHE) if type(asked) is int else USUAL_CACHE
