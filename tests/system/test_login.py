"""The journal example on two gevent workers, with real clients and a real browser."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from werkzeug.wrappers import Response

from tests.support.browser import chromium
from tests.support.oauth import Storage
from tests.support.processes import ROOT, environment, flask, free_port, gunicorn, serving
from tests.support.wire import Wire, official_client

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def settings(cluster):
    url = cluster.new_database().url.replace("postgresql:", "postgresql+psycopg2:")
    settings = {"DATABASE_URL": url, "SECRET_KEY": "a key for tests"}
    for command in ("add-user ann@example.com --password tea", "mcp db upgrade"):
        flask("journal", *command.split(), env=settings, check=True)
    return settings


@pytest.fixture(scope="module")
def server(settings):
    with gunicorn("journal:app", **settings) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def callback():
    with serving(Response("Done.")) as origin:
        yield f"{origin}/callback"


def visit(browser, url):
    """Open a page as someone who has yet to log in."""
    browser.execute_cdp_cmd("Network.clearBrowserCookies", {})
    browser.get(url)
    browser.element("[name=email]").send_keys("ann@example.com")
    browser.element("[name=password]").send_keys("tea")
    browser.press("login")


def allow(browser, url, read_only=False):
    """Gives the address that the browser comes back to."""
    visit(browser, url)
    assert "ann@example.com" in browser.element("main").text
    if read_only:
        browser.element("[name=read_only]").click()
    browser.press("allow")
    return browser.current_url


@contextmanager
def node_process(*arguments):
    modules = Path(os.environ["NODE_MODULES"])
    command, env = [modules / "node/bin/node", *arguments], environment(NODE_PATH=str(modules))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def python_login(url, callback, browser, read_only=False):
    async def open_browser(address):
        answers.append(dict(parse_qsl(urlsplit(allow(browser, address, read_only)).query)))

    async def come_back():
        return AuthorizationCodeResult(**answers[-1])

    answers, storage = [], Storage()
    about = OAuthClientMetadata(client_name="Python", redirect_uris=[callback])
    return OAuthClientProvider(url, about, storage, open_browser, come_back), storage


def test_the_python_client_logs_in_and_is_revoked_on_every_worker(server, browser, callback, era):
    async def drive():
        async with official_client(server.url, era, None, auth) as client:
            await client.call_tool("write_entry", {"text": era})
            first, auth.context.token_expiry_time = storage.tokens, 1
            read = await client.call_tool("read_entries")
            assert storage.tokens.refresh_token != first.refresh_token
            return read.structured_content["result"]

    def statuses():
        wire = Wire(server.url, token=storage.tokens.access_token)
        return {wire.call("read_entries").status for _ in range(30)}

    auth, storage = python_login(server.url, callback, browser)
    assert era in asyncio.run(drive()) and statuses() == {200}
    browser.get(server.base)
    assert "Python" in browser.element(".grants").text
    browser.press("revoke")
    assert statuses() == {401}


def test_read_only_consent_leaves_only_the_tools_that_read(server, browser, callback, era):
    async def drive():
        auth, _ = python_login(server.url, callback, browser, read_only=True)
        async with official_client(server.url, era, None, auth) as client:
            return [tool.name for tool in (await client.list_tools()).tools]

    assert asyncio.run(drive()) == ["read_entries"]


def test_the_typescript_client_logs_in_and_refreshes_under_a_prefix(settings, browser, callback):
    with (
        gunicorn("tests.apps.prefixed:app", **settings) as server,
        node_process(ROOT / "tests/clients/login.cjs", f"{server.base}/v1/mcp", callback) as client,
    ):
        came_back_to = allow(browser, client.stdout.readline().strip())
        seen = json.loads(client.communicate(f"{came_back_to}\n", 60)[0])
    assert "From TypeScript" in seen["read"]["structuredContent"]["result"] and seen["hasRotated"]


def test_the_conformance_suites_authorization_scenarios(settings, server, browser, tmp_path):
    add = "mcp client add Suite --id suite --redirect-uri http://127.0.0.1/callback"
    flask("journal", *add.split(), env=settings, check=True)
    suite = Path(os.environ["NODE_MODULES"], "@modelcontextprotocol/conformance/dist/index.js")
    options = f"--url {server.url} --resource {server.url} --client-id suite -p {free_port()}"
    with node_process(suite, "authorization", *options.split(), "-o", tmp_path) as run:
        line = next(line for line in run.stdout if "/oauth/authorize?" in line)
        allow(browser, line[line.index("http") :].strip())
        output = run.communicate(timeout=60)[0]
    reports = [json.loads(each.read_text()) for each in tmp_path.rglob("checks.json")]
    assert (run.returncode, len(reports)) == (0, 2), output
    for checks in reports:
        assert {each["status"] for each in checks} == {"SUCCESS"}, checks


def test_on_a_phone_a_personal_token_is_made_and_nothing_overflows(server, browser):
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    visit(browser, f"{server.url}/oauth/agents")
    browser.element("[name=name]").send_keys("W" * 80)
    browser.press("create")
    assert Wire(server.url, token=browser.element("#new-token").text).call("read_entries").result
    assert browser.execute_cdp_cmd("Page.getLayoutMetrics", {})["cssContentSize"]["width"] <= 360
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_another_site_cannot_frame_a_page(server, browser):
    page = f"{server.url}/oauth/agents"
    visit(browser, page)
    with serving(Response(f'<iframe src="{page}"></iframe>', mimetype="text/html")) as origin:
        browser.get(origin)
        browser.switch_to.frame(0)
        assert "Connected agents" not in browser.page_source
