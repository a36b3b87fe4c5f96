"""The library example, with files from a folder instead of the web."""

import json
import os
from pathlib import Path

import httpx2
from flask import Flask
from library import library, serve

from flask_mcp import MCP
from flask_mcp.services.egress import network
from tests.support.users import load_user


def read(request):
    return httpx2.Response(200, content=Path(os.environ["FILES"] + request.url.path).read_bytes())


network.CheckedTransport = lambda internal: httpx2.MockTransport(read)

app = Flask(__name__)
app.config.from_prefixed_env()
if "BROKER" in os.environ:
    from celery import Celery

    celery = Celery(broker=os.environ["BROKER"])
    mcp = MCP(app, name="library", celery=celery)
    mcp.token_loader(load_user)
    mcp.register_toolkit(library)
else:
    mcp = serve(app, load_user)


@app.cli.command()
def process():
    print(json.dumps(mcp.process_knowledge()))
