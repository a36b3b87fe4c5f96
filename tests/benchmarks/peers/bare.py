"""The least that a Flask view can do to answer the tiny call."""

from flask import Flask, request

app = Flask(__name__)


@app.post("/mcp")
def add():
    message = request.get_json()
    total = sum(message["params"]["arguments"].values())
    result = {
        "content": [{"type": "text", "text": str(total)}],
        "structuredContent": {"result": total},
    }
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}
