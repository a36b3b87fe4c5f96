import json
import subprocess
import sys

import pytest

from tests.support.processes import environment


@pytest.mark.parametrize("count", [2000, pytest.param(50_000, marks=pytest.mark.slow)])
def test_malformed_requests_get_no_500_no_hang_and_no_traceback(adapter, count):
    command = [sys.executable, "-m", "tests.faults.malformed", adapter, str(count)]
    run = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-5000:]
    statuses = json.loads(run.stdout)
    assert (
        sum(statuses.values()) > 0.98 * count
        and {"200", "400", "401", "403", "415"} <= statuses.keys()
    )
