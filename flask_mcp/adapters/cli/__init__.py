"""`flask mcp ...`"""

from flask.cli import AppGroup

from flask_mcp.adapters.cli import calls, check, database, knowledge, secrets

commands = AppGroup("mcp", help="Inspect, call and look after the app's MCP server.")
for _command in (
    *(calls.tools, calls.resources, calls.prompts, calls.call),
    *(check.check, database.db, secrets.secret, knowledge.knowledge),
):
    commands.add_command(_command)
