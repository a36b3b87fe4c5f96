"""Keyed transfers while all that can fail does."""

import http.client
import random
import signal
import time
from collections import Counter
from functools import partial

from tests.faults.fire import under_fire
from tests.faults.history import open_accounts, some_transfer, violations
from tests.support.postgres import Cluster
from tests.support.processes import eventually, gunicorn
from tests.support.proxy import Proxy
from tests.support.wire import ERAS, Wire
from tests.support.workbench import upgrade

CLIENTS, ATTEMPTS = 12, 200
CALM = 150  # transfers between two faults


def attempt(url, transfer, tool, chance):
    """One try. Gives its outcome, and whether to try again."""
    wire = Wire(url, chance.choice(ERAS)).as_user(transfer.user)
    try:
        with wire.call(tool, **transfer.arguments) as answer:
            if answer.is_stream and chance.random() < 0.2 and "method" in (answer.next() or {}):
                return "hung up", True
            if not answer.is_stream or (answer.messages and "id" in answer.json):
                return judge(answer, transfer)
    except (OSError, http.client.HTTPException):
        pass
    return "no reply", True


def judge(answer, transfer):
    if answer.status == 503:  # The token loader met the outage.
        return "rolled back", True
    if not answer.result["isError"]:
        is_mine = answer.value == {"key": transfer.arguments["key"], "user": transfer.user}
        return "acknowledged" if is_mine else "wrong user", False
    assert answer.error["code"] != "INTERNAL_ERROR"
    return "unknown" if answer.error["code"] == "OUTCOME_UNKNOWN" else "rolled back", answer.error[
        "retryable"
    ]


def make_transfer(url, seed, number):
    chance = random.Random(f"{seed} {number}")
    transfer = some_transfer(number, chance)
    tool = chance.choice(["transfer", "transfer", "streamed_transfer"])
    for _ in range(ATTEMPTS):
        outcome, may_retry = attempt(url, transfer, tool, chance)
        transfer.outcomes.append(outcome)
        # Some give up after a rollback, and some repeat what has worked, so that both are checked.
        if chance.random() > (
            {"acknowledged": 0.05, "rolled back": 0.7 * may_retry}.get(outcome, may_retry)
        ):
            break
        time.sleep(0.05 * (outcome == "no reply" or (outcome == "rolled back" and may_retry)))
    return transfer


def faults(server, cluster, db, chance):
    def restart(mode):
        cluster.stop(mode)
        cluster.start()

    return {
        "worker killed": lambda: chance.choice(eventually(server.workers)).kill(),
        "workers reloaded": lambda: server.process.send_signal(signal.SIGHUP),
        "database restarted": lambda: restart("fast"),
        "database crashed": lambda: restart("immediate"),
        "backends terminated": db.terminate,
    }


def run(count, seed=1, **env):
    """Gives the violations, and a count of all that happened."""
    cluster, happened, chance = Cluster(durable=True), Counter(), random.Random(seed)
    try:
        open_accounts(db := cluster.new_database())
        upgrade(db.url)
        with Proxy(cluster.port) as proxy:
            env["DATABASE_URL"] = proxy.in_front_of(db.url)
            proxy.at_commit = lambda: chance.choices([None, "before", "after"], [96, 2, 2])[0]
            with gunicorn("tests.faults.bank:app", "-k gevent -w 3 --preload", **env) as server:
                make = partial(make_transfer, server.url, seed)
                strikes = faults(server, cluster, db, chance)
                transfers = under_fire(make, count, strikes, happened, clients=CLIENTS, calm=CALM)
            happened["commits cut"] = proxy.dropped
        eventually(lambda: not db.backends())
        return list(violations(db, transfers)), happened
    finally:
        cluster.remove()
