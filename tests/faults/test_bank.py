import pytest

from tests.faults import chaos

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("env", [{}, {"JOINED": "1"}], ids=["pool", "joined session"])
def test_no_transfer_is_lost_doubled_or_misreported(pytestconfig, env):
    violations, happened = chaos.run(pytestconfig.getoption("--transfers"), **env)
    print(dict(happened))
    assert violations == []
    faults = {
        "worker killed",
        "workers reloaded",
        "database crashed",
        "backends terminated",
        "commits cut",
    }
    assert faults | {"acknowledged", "rolled back", "unknown", "hung up"} <= (+happened).keys()


def test_the_check_catches_a_reply_that_is_sent_before_the_commit():
    violations, _ = chaos.run(300, BROKEN="1")
    assert any("acknowledged but is lost" in each for each in violations)
