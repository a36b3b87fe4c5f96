"""Clients that make transfers while faults strike, one at a time."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
import psycopg2


def under_fire(make_transfer, count, faults, happened, *, clients, calm, supervise=lambda: None):
    """Gives the transfers, and counts their outcomes and the faults in `happened`.

    There are `calm` transfers between two faults. `supervise` runs each second, but in no fault.
    """
    names, turn = list(faults), threading.Lock()

    def client(number):
        if number % calm == calm // 2:
            name = names[number // calm % len(names)]
            with turn, suppress(psutil.NoSuchProcess, psycopg2.OperationalError):
                faults[name]()
                happened[name] += 1
        return make_transfer(number)

    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(client, number) for number in range(count)]
        while wait(futures, timeout=1).not_done:
            with turn:
                supervise()
    transfers = [each.result() for each in futures]
    happened.update(outcome for each in transfers for outcome in each.outcomes)
    return transfers
