"""`flask mcp ...`"""

from flask.cli import AppGroup

from flask_mcp.adapters.cli import calls, check, database
from flask_mcp.features.knowledge import commands as knowledge
from flask_mcp.features.secrets import commands as secrets

commands = AppGroup("mcp", help="Inspect, call and look after the app's MCP server.")
for _command in (
    *(calls.tools, calls.resources, calls.prompts, calls.call),
    *(check.check, database.db, secrets.secret, knowledge.knowledge),
):
    commands.add_command(_command)
