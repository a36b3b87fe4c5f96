"""A toolkit for an OAuth-protected API. An app adds it with `mcp.register_toolkit(toolkit)`.

ACME_MANIFEST may name another manifest, such as one for a staging system.
"""

import os
from pathlib import Path

from pydantic import BaseModel

from flask_mcp import Context, ToolError, Toolkit

toolkit = Toolkit.from_manifest(os.environ.get("ACME_MANIFEST", Path(__file__).parent))
API = os.environ.get("ACME_API", "https://api.acme.example")


class Order(BaseModel):
    id: int
    status: str = "unknown"  # lenient, as the API may add or drop fields


def no_such_order(response, body_text: str) -> ToolError | None:
    if response.status_code == 404:
        return ToolError("Acme has no such order.", code="NOT_FOUND")
    return None


@toolkit.tool(annotations={"openWorldHint": True})
def lookup_order(ctx: Context, order_id: int) -> Order:
    """Look up an order at Acme."""
    return ctx.fetch_json(f"{API}/orders/{order_id}", Order, no_such_order)
