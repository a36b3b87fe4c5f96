"""django-mcpz, with no Django middleware and a psycopg 3 pool."""

from urllib.parse import urlsplit

import msgspec
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, transaction
from django.urls import path

from tests.benchmarks.peers.common import OTHERS, POOL_SIZE, ROWS, URL

url = urlsplit(URL)
database = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], "USER": url.username}
database |= {"HOST": url.hostname, "PORT": url.port, "OPTIONS": {"pool": {"max_size": POOL_SIZE}}}
settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="x", DATABASES={"default": database}
)
app = get_wsgi_application()

from django_mcpz.server import MCPServer, public  # noqa: E402

server = MCPServer(name="peer", version="1", auth=public)
urlpatterns = [path("mcp", server)]

Pair = msgspec.defstruct("Pair", [("a", int), ("b", int)])
Total = msgspec.defstruct("Total", [("result", int)])
Item = msgspec.defstruct("Item", [("name", str)])
Row = msgspec.defstruct("Row", [("id", int), ("name", str), ("price", float), ("in_stock", bool)])
Page = msgspec.defstruct("Page", [("rows", list[Row])])
Listed = msgspec.defstruct("Listed", [("result", list[Row])])
PAGE = msgspec.convert({"rows": ROWS}, Page)


def add(request, params: Pair) -> Total:
    return Total(params.a + params.b)


@server.tool(description="Insert a row.")
def insert(request, params: Item):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("INSERT INTO items (name) VALUES (%s)", [params.name])
    return "inserted"


@server.tool(description="Give many rows.", read_only=True)
def rows(request) -> Page:
    return PAGE


@server.tool(description="Give many rows, with no model around them.", read_only=True)
def row_list(request) -> Listed:
    return Listed(PAGE.rows)  # The 2025 revisions want an object, which the others add themselves.


for name in ("add", *OTHERS):
    server.tool(description="Add two numbers.", name=name, read_only=True)(add)
