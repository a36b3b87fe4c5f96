"""The manual's examples run, its links lead somewhere, and its tables are complete."""

import asyncio
import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys
from abc import ABCMeta
from pathlib import Path

import httpx2
import pytest
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

import flask_mcp
from flask_mcp.definitions.settings import Settings
from tests.support.oauth import Storage, hidden_fields
from tests.support.processes import EXAMPLES, ROOT, Process, environment, free_port
from tests.support.reader import Reader
from tests.support.wire import HANDSHAKE, Wire, official_client

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"  # Its blocks are several files, so it has a test of its own.


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run(page, db, tmp_path):
    (script := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    env = environment(DATABASE_URL=db.url, SECRET_KEY="a key for tests")
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_the_quick_starts_commands_work_and_its_check_is_clean(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "docs/examples")
    reader = Reader(ROOT / "docs/quickstart.md", tmp_path)
    with reader.until_it_serves("gunicorn") as server:
        found = Wire(server.url, token="demo-token").call("find_notes")
        assert found.value == {"result": ["Buy tea"]}
    assert reader.printed["flask mcp check"] == "0 errors, 0 warnings.\n"


def as_ann(server, tool, **arguments):
    """Connect the official client by logging in, and call a tool."""

    async def log_in_and_allow(address):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False, timeout=60) as web:
            login = await web.get(address)
            ann = {"email": "ann@example.com", "password": "tea"}
            consent = await web.post(login.url, data=hidden_fields(login) | ann)
            allow = hidden_fields(consent) | {"allow": "1"}
            back = await web.post(consent.url, data=allow, follow_redirects=False)
            answer.update(httpx2.URL(back.headers["Location"]).params)

    async def come_back():
        return AuthorizationCodeResult(**answer)

    async def call():
        about = OAuthClientMetadata(client_name="Python", redirect_uris=[f"{server.base}/done"])
        auth = OAuthClientProvider(server.url, about, Storage(), log_in_and_allow, come_back)
        # Not the 2026 revision, whose first request the client gives up on if the login is slow.
        async with official_client(server.url, HANDSHAKE, None, auth) as client:
            return (await client.call_tool(tool, arguments)).structured_content

    answer = {}
    return asyncio.run(call())


@pytest.mark.slow
def test_the_tutorial_ends_with_a_connected_agent(db, tmp_path):
    assert blocks(TUTORIAL, "python")[0] in (EXAMPLES / "helpdesk.py").read_text()
    url = db.url.replace("postgresql:", "postgresql+psycopg2:")
    reader = Reader(TUTORIAL, tmp_path, CLONE=str(ROOT), DATABASE_URL=url)
    tickets = {"tickets": [{"id": 1, "subject": "The printer is on fire"}]}
    with reader.until_it_serves("flask run") as server:
        assert Wire(server.url, token=None).call("tickets_index").status == 401
        assert as_ann(server, "tickets_index") == tickets
        assert json.loads(reader.until("curl", server))["result"]["structuredContent"] == tickets
    with reader.until_it_serves("gunicorn") as server:
        assert as_ann(server, "tickets_create", subject="No toner") == {"id": 1}
        from_nginx = {"Host": "helpdesk.example.com", "X-Forwarded-Proto": "https"}
        path = "/.well-known/oauth-protected-resource/mcp"
        metadata = Wire(server.url, token=None).send(b"", from_nginx, "GET", path).json
        assert metadata["resource"] == "https://helpdesk.example.com/mcp"
    assert db("SELECT owner_id, subject FROM ticket") == [(1, "No toner")]


def test_links_lead_to_files_and_headings():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    ]
    assert links
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), (page, link)
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert anchor in anchors, (page, link)


def test_the_reference_has_every_setting_and_error_code():
    source = "".join(file.read_text() for file in Path(flask_mcp.__file__).parent.rglob("*.py"))
    codes = set(re.findall(r'code="([A-Z_]+)"', source)) - {"UNAUTHORIZED", "INSUFFICIENT_SCOPE"}
    reference = (ROOT / "docs/reference.md").read_text()
    names = [*(field.alias for field in Settings.model_fields.values()), *codes]
    assert [name for name in names if f"`{name}" not in reference] == []


def test_the_api_reference_has_every_public_name_with_a_docstring():
    page = (ROOT / "docs/api.md").read_text()
    paths = re.findall(r"^\.\. \w+:: ([\w.]+)", page, re.MULTILINE)
    assert set(flask_mcp.__all__) <= {part for path in paths for part in path.split(".")}
    found = [pkgutil.resolve_name(path) for path in paths if "." in path]
    classes = [each for each in found if type(each) in (type, ABCMeta)]
    members = {
        f"{kind.__name__}.{name}": member
        for kind in classes
        for name, member in inspect.getmembers_static(kind)
        if not name.startswith("_") and (inspect.isfunction(member) or type(member) is property)
    }
    assert "Context.user_id" in members
    assert [name for name, member in members.items() if not member.__doc__] == []
    assert [kind for kind in classes if not kind.__doc__] == []


@pytest.mark.slow
def test_the_readmes_first_command_works_in_a_fresh_clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path], check=True)
    *install, serve = blocks(ROOT / "README.md", "sh")[0].replace("\\\n", "").split("&&")
    subprocess.run("&&".join(install), shell=True, cwd=tmp_path, check=True)
    command = [*serve.split(), f"--bind=127.0.0.1:{(port := free_port())}"]
    with Process(command, port, {"PYTHONPATH": ""}, cwd=tmp_path) as server:
        wire = Wire(server.url, token="demo-token")
        assert wire.call("add_note", text="Buy tea").value == {"id": 1}
        assert wire.call("find_notes", containing="TEA").value == {"result": ["Buy tea"]}


@pytest.mark.slow
def test_installed_from_a_git_url_it_works_outside_the_checkout(tmp_path):
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable], cwd=tmp_path, check=True)
    install = [uv, "pip", "install", "--quiet", "--python", ".venv", f"git+{ROOT.as_uri()}"]
    subprocess.run(install, cwd=tmp_path, check=True)
    shutil.copy(EXAMPLES / "notes.py", tmp_path)
    call = ".venv/bin/flask --app notes mcp call add_note text=tea --user 1"
    output = subprocess.check_output(call.split(), cwd=tmp_path, env={})
    assert json.loads(output) == {"id": 1}
