"""Sentry patches Flask and the SDK for the whole process, so it gets a process of its own.

tox's `minimum` environment has Sentry 2, and the others the newest.
"""

import json
import subprocess
import sys

import pytest

from tests.support.processes import environment


@pytest.mark.parametrize("tracing", ["provider", "none"])
def test_calls_work_under_sentry_and_only_a_crash_is_an_event(tracing):
    command = [sys.executable, "-m", "tests.apps.tracked", tracing]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    expected = {
        "value": {"result": 3},
        "errors": ["TOOL_ERROR", "INTERNAL_ERROR"],
        "unknown": -32602,
        "events": ["ZeroDivisionError"],
        "spans": 3 if tracing == "provider" else 0,
    }
    assert json.loads(run.stdout) == [expected] * 6
