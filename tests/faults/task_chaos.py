"""Transfers as tasks, while their workers, Redis and PostgreSQL are killed or paused."""

import http.client
import json
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

from tests.faults.fire import under_fire
from tests.faults.history import open_accounts, some_transfer, violations
from tests.support.postgres import Cluster
from tests.support.processes import Process, eventually, free_port, gunicorn
from tests.support.tasks import TaskWire
from tests.support.workbench import upgrade

CLIENTS, LEASE, PATIENCE = 16, 2, 120
CALM = 100  # transfers between two faults


class Restartable:
    def __init__(self, start):
        self._start = start
        self.running = start().__enter__()

    def kill_and_restart(self):
        self.close()
        self.running = self._start().__enter__()

    def close(self):
        self.running.__exit__()


def redis(port, folder):
    options = ["--port", str(port), "--bind", "127.0.0.1", "--save", "", "--dir", folder]
    return Process(["redis-server", *options], port)


def celery_workers(app, port, env):
    options = [
        "-c",
        "3",
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
        "-l",
        "error",
    ]
    return Process([sys.executable, "-m", "celery", "-A", app, "worker", *options], port, env)


def until_answered(ask):
    gives_up_at = time.monotonic() + PATIENCE
    while time.monotonic() < gives_up_at:
        with suppress(OSError, http.client.HTTPException):
            if answer := ask():
                return answer
        time.sleep(0.05)
    return None


def make_transfer(url, number):
    transfer = some_transfer(number, random.Random(number))
    wire = TaskWire(url, transfer.user)

    def start():
        return (
            wire.call("transfer_later", **transfer.arguments).json.get("result", {}).get("taskId")
        )

    def look():
        task = wire.about(id).json.get("result")
        return task if task and task["status"] != "working" else None

    id = until_answered(start)
    task = id and until_answered(look)
    if not task:
        transfer.outcomes.append("never ended")
    elif task["status"] == "failed" or task["result"]["isError"]:
        error = task.get("error", {}).get("data") or json.loads(
            task["result"]["content"][0]["text"]
        )
        assert error["code"] != "INTERNAL_ERROR"
        transfer.outcomes.append("rolled back")
    else:
        is_mine = task["result"]["structuredContent"]["user"] == transfer.user
        transfer.outcomes.append("acknowledged" if is_mine else "wrong user")
    return transfer


def pause_past_the_lease(process):
    process.suspend()
    time.sleep(LEASE * 1.75)
    process.resume()


def run(count, on_celery, folder):
    """Gives the violations, and a count of all that happened."""
    chance, happened = random.Random(1), Counter()
    with ExitStack() as stack:
        stack.callback((cluster := Cluster(durable=True)).remove)
        open_accounts(db := cluster.new_database())
        upgrade(db.url)
        env = {"DATABASE_URL": db.url, "TASK_LEASE": str(LEASE)}
        faults = {
            "web worker killed": lambda: chance.choice(eventually(web.workers)).kill(),
            "database crashed": lambda: (cluster.stop("immediate"), cluster.start()),
            "worker paused": lambda: pause_past_the_lease(chance.choice(eventually(runners))),
        }
        if on_celery:
            env["BROKER"] = f"redis://127.0.0.1:{(port := free_port())}"
            stack.callback((broker := Restartable(lambda: redis(port, folder))).close)
            jobs = Restartable(lambda: celery_workers("tests.faults.bank:celery", port, env))
            stack.callback(jobs.close)
            faults["Redis killed"] = broker.kill_and_restart
            faults["Celery killed"] = jobs.kill_and_restart
        web = stack.enter_context(gunicorn("tests.faults.bank:app", "-k gevent -w 2", **env))

        def runners():
            return (jobs.running if on_celery else web).workers()

        def supervise():
            """Celery itself can crash as Redis goes."""
            if on_celery and jobs.running.process.poll() is not None:
                jobs.kill_and_restart()

        make = partial(make_transfer, web.url)
        transfers = under_fire(
            make, count, faults, happened, clients=CLIENTS, calm=CALM, supervise=supervise
        )
        happened["run again"] = db.value("SELECT count(*) FROM flask_mcp_tasks WHERE attempt > 1")
        happened["failed"] = db.value(
            "SELECT count(*) FROM flask_mcp_tasks WHERE status = 'failed'"
        )
        found = list(violations(db, transfers))
        if (made := db.value("SELECT count(*) FROM flask_mcp_tasks")) != count:
            found.append(f"{made} tasks were made for {count} transfers")
        return found + ["a task never ended"] * happened["never ended"], happened
