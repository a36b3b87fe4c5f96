"""A program in which the watchdog looks at a busy worker while garbage is being collected."""

from gevent import monkey

monkey.patch_all()

import gc  # noqa: E402
import os  # noqa: E402
import sys  # noqa: E402

from flask_mcp import concurrency  # noqa: E402

LOOKS = 800


class Litter:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        monkey.get_original("time", "sleep")(1e-5)  # The worker goes on meanwhile.


def keep_looking(stalls):
    for number in range(LOOKS):
        gc.set_threshold(number % 7 + 1)
        Litter()
        stalls.look()
    os._exit(0 if gc.isenabled() else 1)


def work(depth):
    return depth and work(depth - 1) + sum(len(str(each)) for each in (1, 2))


sys.setswitchinterval(1e-5)
watched = concurrency.Stalls()
concurrency.spawn_native(lambda: keep_looking(watched))
while True:
    work(300)
