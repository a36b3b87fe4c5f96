"""FastMCP for the notes app: in front of its API, and on its models with async SQLAlchemy."""

import logging
import os

import httpx2
from fastmcp import FastMCP
from fastmcp.server.auth import AccessToken, TokenVerifier
from fastmcp.server.dependencies import get_access_token
from sqlalchemy import select
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from tests.benchmarks.peers.notes import TOKEN, Author, NewNote, first_notes, page_of, url

ANSWER = {"responses": {"200": {"description": "Done."}}}
BODY = {"content": {"application/json": {"schema": NewNote.model_json_schema()}}, "required": True}
PATHS = {
    "/notes": {
        "get": {"operationId": "list_notes", **ANSWER},
        "post": {"operationId": "add_note", "requestBody": BODY, **ANSWER},
    },
    "/guarded": {"get": {"operationId": "list_guarded", **ANSWER}},
}


def served(server):
    logging.disable(logging.INFO)
    return server.http_app(json_response=True, stateless_http=True)


def sidecar():
    spec = {"openapi": "3.1.0", "info": {"title": "Notes", "version": "1"}, "paths": PATHS}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    client = httpx2.AsyncClient(base_url=os.environ["API"], headers=headers)
    return served(FastMCP.from_openapi(spec, client))


def on_the_models():
    sessions = async_sessionmaker(create_async_engine(url.replace("psycopg2", "asyncpg")))

    class Lookup(TokenVerifier):
        async def verify_token(self, token):
            async with sessions() as session:
                author = await session.scalar(select(Author).filter_by(token=token))
            return author and AccessToken(token=token, client_id=str(author.id), scopes=[])

    server = FastMCP("peer", auth=Lookup())

    @server.tool
    async def list_notes():
        """List the user's notes."""
        author = Author(id=int(get_access_token().client_id))
        async with sessions() as session:
            return page_of(await session.scalars(first_notes(author)))

    return served(server)
