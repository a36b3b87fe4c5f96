from acme_orders import toolkit
from flask import Flask

from flask_mcp import MCP
from tests.support.users import load_user

app = Flask(__name__)
app.config.from_prefixed_env()
mcp = MCP(app)
mcp.token_loader(load_user)
mcp.register_toolkit(toolkit)
