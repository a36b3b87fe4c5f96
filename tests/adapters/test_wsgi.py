"""The middleware in front of apps that are not Flask's."""

import bottle
import pytest
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from werkzeug.test import Client

from flask_mcp import Context
from flask_mcp.wsgi import MCPMiddleware
from tests.support.django import set_up
from tests.support.wire import Wire

urlpatterns = [path("mcp/page", lambda request: HttpResponse(b"page: " + request.body))]


def django_app():
    set_up()
    settings.ROOT_URLCONF = __name__
    return get_wsgi_application()


def bottle_app():
    app = bottle.Bottle()
    app.post("/mcp/page", callback=lambda: b"page: " + bottle.request.body.read())
    return app


@pytest.mark.parametrize("make", [django_app, bottle_app])
def test_tools_are_served_in_front_of_the_app(mcp, db, era, make):
    @mcp.tool(mutating=True, stream=True)
    def add(ctx: Context, name: str):
        """Add a thing."""
        ctx.db.execute("INSERT INTO things VALUES (%s)", [name])
        ctx.progress(1)
        return ctx.user_id

    application = MCPMiddleware(make(), mcp, {"MCP_DATABASE_URL": db.url})
    answer = Wire(application, era).call("add", name="a")
    assert (len(answer.messages), answer.value, db("SELECT * FROM things")) == (2, "ann", [("a",)])
    assert Client(application).post("/mcp/page", data="body", buffered=True).text == "page: body"


def test_other_requests_pass_through_untouched(mcp):
    environ, body = {"PATH_INFO": "/mcpx"}, object()
    application = MCPMiddleware(lambda *arguments: (arguments, body), mcp)
    assert application(environ, print) == (({"PATH_INFO": "/mcpx"}, print), body)
