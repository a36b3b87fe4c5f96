"""The manual's examples run, its links lead somewhere, and its tables are complete."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import flask_mcp
from flask_mcp.definitions.settings import Settings
from tests.support.processes import EXAMPLES, ROOT, Process, environment, free_port
from tests.support.wire import Wire

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run(page, db, tmp_path):
    (script := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    env = environment(DATABASE_URL=db.url)
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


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
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, link)


def test_the_reference_has_every_setting_name_and_error_code():
    source = "".join(file.read_text() for file in Path(flask_mcp.__file__).parent.rglob("*.py"))
    codes = set(re.findall(r'code="([A-Z_]+)"', source)) - {"UNAUTHORIZED", "INSUFFICIENT_SCOPE"}
    reference = (ROOT / "docs/reference.md").read_text()
    names = [*(field.alias for field in Settings.model_fields.values()), *flask_mcp.__all__, *codes]
    assert [name for name in names if f"`{name}" not in reference] == []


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
