"""A toolkit that saves what a user gives it, and finds it again by meaning."""

from flask import Flask

from flask_mcp import MCP, Context, Toolkit

library = Toolkit("library", scopes=["knowledge:search", "knowledge:ingest"])


@library.tool
def save_text(ctx: Context, title: str, text: str) -> dict:
    """Save a text."""
    return ctx.knowledge.ingest([{"title": title, "text": text}])


@library.tool
def save_file(ctx: Context, title: str, url: str) -> dict:
    """Save a web page, a document or a recording. Its contents can be found soon after."""
    return ctx.knowledge.ingest([{"title": title, "file_url": url}])


@library.tool(mutating=False)
def search(ctx: Context, query: str) -> dict:
    """Search what the caller has saved."""
    return {"hits": ctx.knowledge.search(query, limit=5)}


@library.tool(mutating=False)
def read(ctx: Context, document_id: str, start: int = 0) -> dict:
    """Read a saved document, 20,000 characters at a time."""
    return {"document": ctx.knowledge.get_document(document_id, start=start, length=20_000)}


@library.tool(mutating=False)
def browse(ctx: Context, cursor: str | None = None) -> dict:
    """List what the caller has saved, the newest first."""
    page = ctx.knowledge.list_documents(cursor=cursor)
    return {"documents": page.items, "next_cursor": page.next_cursor}


@library.tool
def forget(ctx: Context, document_id: str) -> None:
    """Delete a saved document."""
    ctx.knowledge.delete_document(document_id)


def serve(app: Flask, load_user) -> MCP:
    mcp = MCP(app, name="library")
    mcp.token_loader(load_user)
    mcp.register_toolkit(library)
    return mcp
