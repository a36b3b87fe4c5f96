"""A toolkit that saves what a user gives it, and finds it again by meaning."""

from flask import Flask

from flask_mcp import MCP, Context, Toolkit

library = Toolkit("library", scopes=["knowledge:search", "knowledge:ingest"])


@library.tool
def save_text(ctx: Context, title: str, text: str) -> dict:
    """Save a text. It can be found at once."""
    return ctx.knowledge.ingest([{"title": title, "text": text}])


@library.tool
def save_file(ctx: Context, title: str, url: str) -> dict:
    """Save a PDF or a recording. Its contents can be found once it has been processed."""
    return ctx.knowledge.ingest([{"title": title, "file_url": url}])


@library.tool(mutating=False)
def search(ctx: Context, query: str) -> dict:
    """Search what the caller has saved."""
    return {"hits": ctx.knowledge.search(query, limit=5)}


@library.tool(mutating=False)
def read(ctx: Context, document_id: str) -> dict:
    """Read the whole of a saved document."""
    return {"document": ctx.knowledge.get_document(document_id)}


def serve(app: Flask, load_user) -> MCP:
    mcp = MCP(app, name="library")
    mcp.token_loader(load_user)
    mcp.register_toolkit(library)
    return mcp
