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
        (report,) = tmp_path.glob(f"server-{scenario}-2*T*/checks.json")
        checks = json.loads(report.read_text())
        assert [each for each in checks if each["status"] in ("FAILURE", "WARNING")] == []
        assert any(each["status"] == "SUCCESS" for each in checks), scenario
    assert run.returncode == 0, run.stdout
