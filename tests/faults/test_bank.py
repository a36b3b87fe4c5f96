import pytest

from tests.faults import chaos, task_chaos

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


@pytest.mark.parametrize("on_celery", [False, True], ids=["embedded", "celery"])
def test_each_task_ends_and_is_in_the_ledger_once(pytestconfig, tmp_path, on_celery):
    violations, happened = task_chaos.run(pytestconfig.getoption("--tasks"), on_celery, tmp_path)
    print(dict(happened))
    assert violations == []
    faults = {"web worker killed", "database crashed", "worker paused"}
    faults |= {"Redis killed", "Celery killed"} if on_celery else set()
    assert faults | {"acknowledged", "rolled back"} <= (+happened).keys()
