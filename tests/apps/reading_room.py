"""The library example, with a command that processes files from a folder instead of the web."""

import json
import os
from pathlib import Path

import httpx2
from flask import Flask
from library import serve

from tests.support.users import load_user

app = Flask(__name__)
app.config.from_prefixed_env()
mcp = serve(app, load_user)


@app.cli.command()
def process():
    def read(request):
        return httpx2.Response(
            200, content=Path(os.environ["FILES"] + request.url.path).read_bytes()
        )

    print(json.dumps(mcp.process_knowledge(transport=httpx2.MockTransport(read))))
