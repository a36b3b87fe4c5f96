"""A small shop on PostgreSQL, with web views and MCP tools. From `docs/examples`:

export FLASK_APP=shop FLASK_MCP_DATABASE_URL=postgresql:///shop FLASK_SECRET_KEY=...
flask shop init && flask shop add-user NAME
gunicorn -c shop/gunicorn.conf.py
"""

from flask import Flask

from shop import store, views
from shop.tools import mcp


def create_app() -> Flask:
    app = Flask(__name__)
    app.config.from_prefixed_env()
    store.init_app(app)
    app.register_blueprint(views.blueprint)
    mcp.init_app(app)
    return app
