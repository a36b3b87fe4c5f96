from pydantic import BaseModel

from flask_mcp import MCP
from legacy import Account, app, own_ticket

mcp = MCP(app, name="helpdesk")
mcp.token_loader(Account.by_api_key)


class NewTicket(BaseModel):
    subject: str


mcp.expose("show_ticket")
mcp.expose("open_ticket", input=NewTicket, form=True)


@mcp.tool(mutating=True)
def close_tickets(ticket_ids: list[int]) -> str:
    """Close some of your tickets: all of them, or none."""
    for ticket_id in ticket_ids:
        own_ticket(ticket_id).close()
    return "Closed."
