"""`flask mcp ...`"""

import click
from flask.cli import with_appcontext

from flask_mcp.adapters.cli import calls, check, connect, database, servers
from flask_mcp.adapters.oauth import commands as oauth
from flask_mcp.call.commands import CHOOSE_SERVER
from flask_mcp.features import FEATURES


@click.group("mcp")
@with_appcontext
def commands() -> None:
    """Inspect, call and look after the app's MCP server."""
    click.get_current_context().meta[CHOOSE_SERVER] = servers.choose


for _command in (
    *(calls.tools, calls.resources, calls.prompts, calls.call, check.check, database.db),
    *(connect.connect, oauth.token, oauth.client),
    *(command for feature in FEATURES for command in feature.commands),
):
    commands.add_command(_command)
