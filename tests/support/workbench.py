from flask import Flask

from flask_mcp import MCP

APP = "tests.apps.workbench:app"


def upgrade(url):
    app = Flask(__name__)
    MCP(app)
    result = app.test_cli_runner().invoke(args=["mcp", "db", "upgrade", "--url", url])
    assert result.exit_code == 0, result.output


def workbench_database(cluster):
    database = cluster.new_database()
    database("CREATE TABLE things (name text UNIQUE)")
    upgrade(database.url)
    return database
