"""Tasks on real workers: gunicorn's own, and Celery's behind Redis."""

import pytest
from celery import Celery

from tests.faults.task_chaos import celery_workers, redis
from tests.support.processes import eventually, free_port, gunicorn
from tests.support.tasks import TaskWire
from tests.support.workbench import APP, workbench_database


@pytest.fixture
def db(cluster):
    yield (database := workbench_database(cluster))
    database.terminate()


@pytest.mark.parametrize("worker", ["-k gevent", "--threads 2"])
def test_a_task_outlives_its_worker_and_any_other_can_cancel_one(db, worker):
    env = {"DATABASE_URL": db.url, "FLASK_MCP_TASK_LEASE": "2", "TASKS": "1"}
    with gunicorn(APP, worker, **env) as first, gunicorn(APP, worker, **env) as second:
        doomed, other = TaskWire(first.url), TaskWire(second.url)
        endless = doomed.start("job", name="endless", sql="SELECT pg_sleep(600)")
        eventually(lambda: db.backends("wait_event = 'PgSleep'"))
        other.about(endless, "cancel")
        eventually(lambda: not db.backends("wait_event = 'PgSleep'"))

        slow = doomed.start("job", name="kept", sql="SELECT pg_sleep(4.5)")
        eventually(lambda: db.backends("wait_event = 'PgSleep'"))
        first.workers()[0].kill()
        assert other.text(slow) == "ann ann ann"
    assert db("SELECT * FROM things") == [("kept",)]
    assert db.value("SELECT max(attempt) FROM flask_mcp_tasks") <= 2  # A renewed lease holds.


@pytest.mark.slow
def test_a_broker_that_is_down_or_delivers_twice_loses_and_doubles_nothing(db, tmp_path):
    broker = f"redis://127.0.0.1:{(port := free_port())}"
    env = {"DATABASE_URL": db.url, "FLASK_MCP_TASK_LEASE": "2", "TASKS": "1", "BROKER": broker}
    with gunicorn(APP, "-k gevent", **env) as web:
        wire = TaskWire(web.url)
        id = wire.start("job", name="once", sql="SELECT pg_sleep(0.3)")
        with (
            redis(port, tmp_path),
            celery_workers("tests.apps.workbench:celery", port, env),
            Celery(broker=broker, set_as_current=False) as celery,
        ):
            assert wire.text(id) == "ann ann ann"
            second = wire.start("job", name="also once", sql="SELECT pg_sleep(0.3)")
            for each in (id, second, second):
                celery.send_task("flask_mcp.workbench.run", [each])
            assert wire.text(second) == "ann ann ann"
    assert db("SELECT attempt FROM flask_mcp_tasks") == [(1,), (1,)]
    assert len(db("SELECT * FROM things")) == 2
