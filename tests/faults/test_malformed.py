"""No malformed request gets a 500 or a traceback, or hangs."""

import json
import subprocess
import sys

import pytest

from tests.support.processes import environment

# Each kind must sometimes pass and sometimes be refused, or it would not reach far.
AT_A_SITE = {
    "discovery": {"200"},
    "register": {"201", "400"},
    "authorize": {"200", "302", "303", "400"},
    "consent": {"303", "400"},
    "agents": {"200", "303", "400"},
    **dict.fromkeys(["token", "refresh", "revoke"], frozenset({"200", "400"})),
    **dict.fromkeys(["start_task", "about_task", "view"], frozenset({"200", "400"})),
}


def statuses_at(where, count):
    command = [sys.executable, "-m", "tests.faults.malformed", where, str(count)]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-5000:]
    return json.loads(run.stdout)


@pytest.mark.parametrize("count", [2000, pytest.param(50_000, marks=pytest.mark.slow)])
def test_messages(adapter, count):
    statuses = statuses_at(adapter, count)["message"]
    assert sum(statuses.values()) > 0.98 * count
    assert {"200", "400", "401", "403", "415"} <= statuses.keys()


@pytest.mark.parametrize(
    ("driver", "count"),
    [
        ("psycopg2", 600),
        *(pytest.param(each, 6000, marks=pytest.mark.slow) for each in ("psycopg2", "sqlite")),
    ],
)
def test_oauth_tasks_and_exposed_views(store, count):
    statuses = statuses_at(store.url, count)
    assert {kind: each & statuses[kind].keys() for kind, each in AT_A_SITE.items()} == AT_A_SITE
