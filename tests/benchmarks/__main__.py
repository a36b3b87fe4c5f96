import importlib
import sys

from tests.support.postgres import Cluster

NAMES = {
    "peers": "against_peers",
    "orm": "orm",
    "parts": "parts",
    "features": "features",
    "tasks": "tasks",
    "scale": "scale",
    "memory": "memory",
    "knowledge": "knowledge",
}

cluster = Cluster()
try:
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        importlib.import_module(f"tests.benchmarks.{NAMES[name]}").main(cluster)
finally:
    cluster.remove()
