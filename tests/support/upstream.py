"""An HTTP API with an OAuth token endpoint, for the tests to serve on loopback."""

import gzip
import secrets
import ssl
import time

import trustme
from flask import Flask, Response, redirect, request


class Upstream(Flask):
    def __init__(self):
        super().__init__("upstream")
        self.seen, self.minted, self.valid = [], [], {}
        self.grant = lambda token: {"access_token": token, "expires_in": 3600}
        self.takes_basic = True
        self.before_request(lambda: self.seen.append(request.path))
        everything = {"methods": ["GET", "POST"]}
        self.add_url_rule("/echo", view_func=self.echo, **everything)
        self.add_url_rule(
            "/status/<int:status>", "status", lambda status: (request.url, status), **everything
        )
        self.add_url_rule(
            "/go/<int:status>",
            "go",
            lambda status: redirect(request.args["to"], status),
            **everything,
        )
        self.add_url_rule("/loop", "loop", lambda: redirect("/loop"))
        self.add_url_rule(
            "/bomb",
            "bomb",
            lambda: (gzip.compress(bytes(50_000_000), 1), {"Content-Encoding": "gzip"}),
        )
        self.add_url_rule("/drip", view_func=self.drip)
        self.add_url_rule("/token", view_func=self.token, methods=["POST"])
        self.add_url_rule("/orders/<int:id>", view_func=self.order)

    def echo(self):
        seen = {
            "method": request.method,
            "args": request.args,
            "body": request.get_data(as_text=True),
        }
        return {**seen, "headers": dict(request.headers)}, {"Set-Cookie": "visit=1"}

    def drip(self):
        return Response(time.sleep(0.02) or b"." for _ in range(3000))

    def token(self):
        login = request.authorization if self.takes_basic else None
        client = (
            (login.username, login.password)
            if login
            else tuple(map(request.form.get, ("client_id", "client_secret")))
        )
        if client[1] != f"secret-of-{client[0]}" or (self.takes_basic and not login):
            return {"error": "invalid_client"}, 401
        time.sleep(0.05)
        self.minted.append(token := secrets.token_hex(16))
        self.valid[token] = client[0]
        return self.grant(token)

    def order(self, id):
        token = request.authorization and request.authorization.token
        if token not in self.valid:
            return {}, 401
        return (
            {"id": id, "status": f"seen by {self.valid[token]}", "token": token}
            if id
            else ({}, 404)
        )


def certificate(folder, name="localhost"):
    """A server's TLS context, and the file of the authority that a client must trust."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context, str(folder / "ca.pem")
