"""One small task, for us on PostgreSQL and for FastMCP on Redis. It gives the time of its start."""

import logging
import os
import time


def ours():
    from flask import Flask

    from flask_mcp import MCP

    logging.basicConfig(level=logging.WARNING)
    app = Flask(__name__)
    app.config.update(MCP_DATABASE_URL=os.environ["DATABASE_URL"], MCP_MAX_OPEN_TASKS=10_000)
    mcp = MCP(app, public=True)

    @mcp.tool(task=True)
    def now() -> float:
        """Give the time."""
        return time.time()

    assert app.test_cli_runner().invoke(args="mcp db upgrade").exit_code == 0
    return app


def fastmcp():
    from fastmcp import FastMCP
    from fastmcp_tasks import TasksExtension

    server = FastMCP("peer")
    server.add_extension(TasksExtension(url=os.environ["BROKER"]))

    @server.tool(task=True)
    async def now() -> float:
        """Give the time."""
        return time.time()

    logging.disable(logging.INFO)
    return server.http_app(json_response=True, stateless_http=True)
