"""An API that answers `/N` with N bytes."""


def app(environ, start_response):
    body = bytes(int(environ["PATH_INFO"][1:]))
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
