"""The official suite, with each request free to land on either of two workers."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support.processes import gunicorn, node
from tests.support.wire import HANDSHAKE, MODERN

REQUIRED = {MODERN: 37, HANDSHAKE: 30}
ALSO = {
    MODERN: [
        "http-header-validation",
        "http-custom-header-server-validation",
        "json-schema-2020-12",
    ],
    HANDSHAKE: ["json-schema-2020-12"],
}


@pytest.fixture(scope="module")
def server(cluster):
    with gunicorn(
        "tests.conformance.server:app", DATABASE_URL=cluster.new_database().url
    ) as server:
        yield server


TASKS = [
    "lifecycle",
    "capability-negotiation",
    "wire-fields",
    "request-state-removal",
    "mrtr-input",
]
TASKS += ["request-headers", "dispatch-and-envelope", "required-task-error", "mrtr-composition"]


def assert_passed(folder, scenario):
    (report,) = folder.glob(f"server-{scenario}-2*T*/checks.json")
    checks = json.loads(report.read_text())
    assert [each for each in checks if each["status"] in ("FAILURE", "WARNING")] == []
    assert any(each["status"] == "SUCCESS" for each in checks), scenario


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [f"tasks-{name}" for name in TASKS])
def test_each_task_scenario_passes(server, scenario, tmp_path):
    program = Path(os.environ["NODE_MODULES"], "@modelcontextprotocol/conformance/dist/index.js")
    run = node(program, "server", "--url", server.url, "--scenario", scenario, "-o", tmp_path)
    assert_passed(tmp_path, scenario)
    assert run.returncode == 0, run.stdout


def test_every_required_scenario_passes_without_a_warning(server, era, tmp_path):
    suite = Path(os.environ["NODE_MODULES"], "@modelcontextprotocol/conformance")
    listed = (
        (suite / f"requirements/{era}.yaml")
        .read_text()
        .partition("\nserver:")[2]
        .partition("\nclient:")[0]
    )
    required = re.findall(r"^  - (\S+)", listed, re.MULTILINE)
    run = node(
        suite / "dist/index.js",
        "server",
        "--url",
        server.url,
        "--requirements",
        era,
        "-o",
        tmp_path,
    )
    assert len(required) == REQUIRED[era]
    for scenario in required + ALSO[era]:
        assert_passed(tmp_path, scenario)
    assert run.returncode == 0, run.stdout
