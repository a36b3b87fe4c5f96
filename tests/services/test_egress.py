"""Outbound HTTP, against servers on loopback and a fake resolver."""

import asyncio
import json
import logging.handlers
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest
from pydantic import BaseModel

from flask_mcp import Context, OAuth2ClientCredentials, ToolError, Toolkit, User
from flask_mcp.services.egress import network, oauth
from flask_mcp.services.egress.addresses import is_allowed
from tests.support.processes import flask, free_port, gunicorn, serving
from tests.support.upstream import Upstream, certificate
from tests.support.wire import Wire


@pytest.mark.parametrize(
    ("addresses", "publicly", "internally"),
    [
        ("93.184.216.34 2606:2800:220:1::1 ::ffff:93.184.216.34", True, True),
        ("127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 ::1 fd12::1 fec0::1", False, True),
        ("::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: ::10.0.0.1 192.0.0.8", False, True),
        (
            "169.254.1.1 fe80::1%eth0 ::ffff:169.254.1.1 64:ff9b::a9fe:101 0.0.0.0 :: 224.0.0.1",
            False,
            False,
        ),
    ],
)
def test_address_rules(addresses, publicly, internally):
    for address in addresses.split():
        assert (is_allowed(address, internal=False), is_allowed(address, internal=True)) == (
            publicly,
            internally,
        ), address


@pytest.fixture
def start():
    with ExitStack() as servers:

        def start(tls=None):
            upstream = Upstream()
            upstream.url = servers.enter_context(serving(upstream, tls))
            return upstream

        yield start


@pytest.fixture
def api(start):
    return start()


@pytest.fixture
def toolkit(mcp, serve):
    """Make a toolkit, and give a function that runs a function of `ctx` as one of its tools."""
    wire, numbers = serve(mcp, fetch_max_size=1_000_000), iter(range(1000))

    def toolkit(**powers):
        kit = Toolkit(f"kit{next(numbers)}", **powers)
        kit.tool(lambda: "", name="unused", description="T.")
        mcp.register_toolkit(kit)

        def run(body, user="ann", **options):
            def tool(ctx: Context):
                return body(ctx)

            kit.tool(tool, name=(name := str(next(numbers))), description="T.", **options)
            return wire.as_user(user).call(f"{kit.id}__{name}")

        return run

    return toolkit


@pytest.fixture
def run(toolkit, api):
    return toolkit(internal_egress=[api.url])


def test_a_request_has_a_browser_like_agent_and_keeps_no_cookies(run, api):
    for _ in range(2):
        seen = run(lambda ctx: ctx.fetch(f"{api.url}/echo?a=1", params={"b": "x y"}).json()).value
        assert seen["args"] == {"a": "1", "b": "x y"} and "Cookie" not in seen["headers"]
        assert seen["headers"]["User-Agent"].startswith("Mozilla/5.0 (compatible; ")
    own = run(
        lambda ctx: ctx.fetch_json(
            f"{api.url}/echo", method="POST", json=[1], headers={"User-Agent": "me"}
        )
    ).value
    assert (own["headers"]["User-Agent"], own["body"]) == ("me", "[1]")


def test_only_declared_hosts_and_origins_are_reached(mcp, serve):
    kit = Toolkit(
        "kit", egress=["api.example", "*.cdn.example"], internal_egress=["http://billing:8080"]
    )

    @kit.tool
    def get(ctx: Context, url: str):
        """Get."""
        return ctx.fetch(url).text

    mcp.register_toolkit(kit)
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, text="reached"))
    client = mcp.test_client(serve(mcp).app, User(1), transport=transport)
    for url in ("https://API.example./x", "https://a.b.cdn.example", "http://billing:8080/x"):
        assert client.call("kit__get", url=url).text == "reached"
    for url in (
        *(
            "http://api.example",
            "https://api.example.evil.example",
            "https://api.example@evil.example",
        ),
        *(
            "https://evilcdn.example",
            "http://billing",
            "https://billing:8080",
            "file:///etc",
            "https://[",
            "x",
        ),
    ):
        assert client.call("kit__get", url=url).error["code"] == "EGRESS_DENIED", url


def test_a_public_name_at_a_private_address_is_refused(toolkit, api, monkeypatch):
    monkeypatch.setattr(network, "resolve", lambda host, port: ["127.0.0.1"])
    url = api.url.replace("http://127.0.0.1", "https://api.example")
    assert (
        toolkit(egress=["api.example"])(lambda ctx: ctx.fetch(url)).error["code"] == "EGRESS_DENIED"
    )
    assert api.seen == []


def test_the_checked_address_is_used_and_tls_checks_the_name(toolkit, start, monkeypatch, tmp_path):
    context, authority = certificate(tmp_path, "billing.internal")
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    monkeypatch.setattr(network, "resolve", lambda host, port: ["127.0.0.1"])
    api = start(context)
    good, bad = (
        api.url.replace("localhost", name) for name in ("billing.internal", "other.internal")
    )
    run = toolkit(internal_egress=[good, bad])
    assert run(lambda ctx: ctx.fetch_json(f"{good}/echo")).value["headers"]["Host"] in good
    assert run(lambda ctx: ctx.fetch(f"{bad}/echo")).error["code"] == "UPSTREAM_ERROR"
    assert api.seen == ["/echo"]


def test_redirects_are_checked_and_carry_no_credentials_elsewhere(toolkit, api, start):
    other, undeclared = start(), start()
    run = toolkit(internal_egress=[api.url, other.url])

    def follow(to, status=302, **options):
        headers = {"Authorization": "Bearer a", "X-Api-Key": "b", "Cookie": "c=d"}
        url = f"{api.url}/go/{status}"
        return run(lambda ctx: ctx.fetch_json(url, params={"to": to}, headers=headers, **options))

    assert follow("/echo").value["headers"]["X-Api-Key"] == "b"
    assert follow("/echo", 307, method="POST", content="x").value["body"] == "x"
    assert follow("/echo", 303, method="POST", content="x").value["method"] == "GET"
    assert follow(f"{other.url}/echo").value["headers"].keys() == {
        "Host",
        "Accept",
        "Accept-Encoding",
        "User-Agent",
    }
    assert (
        follow(f"{other.url}/echo", 307, method="POST", content="x").error["code"]
        == "EGRESS_DENIED"
    )
    assert follow(f"{undeclared.url}/echo").error["code"] == "EGRESS_DENIED"
    assert "too many" in follow("/loop").error["message"]
    assert (other.seen, undeclared.seen) == (["/echo"], [])


def test_time_and_size_are_capped_for_the_whole_fetch(run, api):
    assert (
        run(lambda ctx: ctx.fetch(f"{api.url}/drip", timeout=0.2)).error["code"]
        == "UPSTREAM_TIMEOUT"
    )
    assert run(lambda ctx: ctx.fetch(f"{api.url}/bomb")).error["code"] == "UPSTREAM_TOO_LARGE"


class Echo(BaseModel):
    method: str


def test_fetch_json_sorts_failures_and_never_shows_the_url(toolkit, api, log):
    closed = f"http://127.0.0.1:{free_port()}"
    run = toolkit(internal_egress=[api.url, closed])

    def error(url, *more):
        return run(lambda ctx: ctx.fetch_json(f"{url}?key=in-the-url", *more)).error

    def teapot(response, body_text):
        return ToolError(body_text[:4]) if response.status_code == 418 else None

    retryable = {
        status: error(f"{api.url}/status/{status}", None, teapot)
        for status in (404, 418, 429, 503, 200)
    }
    assert [each["retryable"] for each in retryable.values()] == [False, False, True, True, True]
    assert retryable[418]["message"] == "http"
    assert error(closed)["retryable"] and error(f"{api.url}/echo", list[int])["retryable"]
    assert "in-the-url" not in log.text + str(retryable)
    assert run(lambda ctx: ctx.fetch_json(f"{api.url}/echo", Echo).method).value == "GET"


def test_after_a_post_nothing_is_retryable_unless_the_tool_says_so(toolkit, api):
    closed = f"http://127.0.0.1:{free_port()}"
    run = toolkit(internal_egress=[api.url, closed])

    def post_then(after):
        return run(
            lambda ctx: ctx.fetch(f"{api.url}/echo", "POST") and after(ctx), mutating=True
        ).error

    def insist(ctx):
        raise ToolError("Again.", retryable=True)

    assert not post_then(lambda ctx: ctx.fetch_json(f"{api.url}/status/503"))["retryable"]
    assert post_then(insist)["retryable"]
    assert run(lambda ctx: ctx.fetch(closed, "POST"), mutating=True).error["retryable"]
    assert run(lambda ctx: ctx.fetch_json(f"{api.url}/status/503", method="POST")).error[
        "retryable"
    ]


def test_a_strict_toolkit_cannot_open_its_own_sockets(mcp, toolkit, run, api, log):
    def direct(ctx=None):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{api.url}/echo"
        ) as reply:
            return reply.status

    async def directly_async(ctx):
        await asyncio.open_connection("127.0.0.1", int(api.url.rpartition(":")[2]))

    assert run(direct).error["code"] == run(directly_async).error["code"] == "EGRESS_DENIED"
    assert api.seen == [] and "strict_egress=False" in log.records[-1].data
    assert toolkit(strict_egress=False)(direct).value == "200"
    assert run(lambda ctx: ctx.on_commit(direct)).value == "null" and len(api.seen) == 2


def test_the_apps_tools_and_log_handlers_keep_their_sockets(mcp, serve, run, api, log):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as collector,
        socket.socket(type=socket.SOCK_DGRAM) as own,
    ):
        collector.bind(("127.0.0.1", 0))
        collector.settimeout(30)
        mcp.tool(lambda: own.sendto(b"own", collector.getsockname()), name="own", description="T.")
        assert serve(mcp).call("own").value == "3" and collector.recv(99) == b"own"
        logging.root.addHandler(handler := logging.handlers.SysLogHandler(collector.getsockname()))
        try:
            assert run(lambda ctx: ctx.log("hello")).value == "null"
        finally:
            logging.root.removeHandler(handler), handler.close()
        assert b"hello" in collector.recv(999)


@pytest.fixture
def order(mcp, toolkit, api, start):
    other = start()
    auth = OAuth2ClientCredentials(f"{api.url}/token", "ID", "SECRET", api.url)
    run = toolkit(secrets=["ID", "SECRET"], internal_egress=[api.url, other.url], auth=auth)
    mcp.secret_loader(
        lambda kit, name, user: user.id if name == "ID" else f"secret-of-{user.id[:3]}"
    )

    def order(user="ann", url=f"{api.url}/orders/1", **options):
        return run(lambda ctx: ctx.fetch_json(url, **options), user)

    order.other = other
    return order


def test_concurrent_calls_share_a_mint_but_users_do_not(order, api):
    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda user: order(user).value, ["ann", "bob"] * 4))
    assert [each["status"] for each in seen] == ["seen by ann", "seen by bob"] * 4
    assert len(api.minted) == 2 and {each["token"] for each in seen} == {"[redacted]"}
    refused = order("wrong").error
    assert (refused["code"], refused["retryable"]) == ("UPSTREAM_AUTH", False)


def test_a_token_is_renewed_early_and_once_when_refused(order, api, monkeypatch):
    order()
    api.valid.clear()
    assert order().value and len(api.minted) == 2
    assert order(url=f"{api.url}/status/403").error and len(api.minted) == 3
    for seconds, mints in ((3530, 3), (3545, 4)):
        now = network.monotonic() + seconds
        monkeypatch.setattr(oauth, "monotonic", lambda now=now: now)
        assert order().value and len(api.minted) == mints


def test_the_bearer_goes_to_the_api_alone_and_replaces_nothing(order, api):
    assert "Authorization" not in order(url=f"{order.other.url}/echo").value["headers"]
    own = order(url=f"{api.url}/echo", headers={"authorization": "Own"})
    assert own.value["headers"]["Authorization"] == "Own" and api.minted == []


@pytest.mark.parametrize("takes_basic", [True, False])
@pytest.mark.parametrize(
    "grant",
    [
        lambda token: {"access_token": token},
        lambda token: {"access_token": token, "expires_in": "3600", "token_type": "BearerToken"},
        lambda token: {"access_token": token, "expires_in": None, "scope": ["a"]},
        lambda token: f"access_token={token}&expires_in=30.5",
    ],
)
def test_token_endpoints_that_bend_the_rfc(order, api, grant, takes_basic):
    api.grant, api.takes_basic = grant, takes_basic
    assert order().value and order().value and len(api.minted) == 1


@pytest.mark.parametrize("preload", ["", "--preload"])
def test_the_example_toolkit_over_tls_under_gevent(start, tmp_path, db, preload):
    context, authority = certificate(tmp_path)
    api = start(context)
    auth = {
        "token_url": f"{api.url}/token",
        "client_id_secret": "CLIENT_ID",
        "client_secret_secret": "CLIENT_SECRET",
        "api_host": "localhost",
    }
    manifest = {
        "id": "acme-orders",
        "secrets": ["CLIENT_ID", "CLIENT_SECRET"],
        "internal_egress": [api.url],
        "auth": auth,
    }
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    env = {"ACME_MANIFEST": str(tmp_path), "ACME_API": api.url, "SSL_CERT_FILE": authority}
    env |= {"FLASK_MCP_DATABASE_URL": db.url, "FLASK_MCP_VAULT_KEYS": '["a key"]'}
    flask("tests.apps.acme", "mcp", "db", "upgrade", env=env, check=True)
    for name, value in (("CLIENT_ID", "shop"), ("CLIENT_SECRET", "secret-of-shop")):
        words = ("mcp", "secret", "set", "acme-orders", name, "--from-stdin")
        flask("tests.apps.acme", *words, env=env, input=value, check=True)
    with (
        gunicorn("tests.apps.acme:app", f"-k gevent {preload}", **env) as server,
        ThreadPoolExecutor(10) as pool,
    ):
        missing, *found = pool.map(
            lambda n: Wire(server.url).call("acme-orders__lookup_order", order_id=n), range(10)
        )
        assert [each.value for each in found] == [
            {"id": n, "status": "seen by shop"} for n in range(1, 10)
        ]
        assert missing.error["code"] == "NOT_FOUND"
        assert len(api.minted) == 1 and api.minted[0] not in server.log()
