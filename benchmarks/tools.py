"""Timing, tables, and running a function in the peer's own environment."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEER_PYTHON = os.environ.get("PEER_PYTHON", str(ROOT / ".venv-peer/bin/python"))

# Both packages have the same import name, so the clone's root stays off the path.
_CHILD = """
import importlib, pickle, sys, types, warnings
warnings.simplefilter("ignore")
package = sys.modules["benchmarks"] = types.ModuleType("benchmarks")
package.__path__ = [sys.argv[1]]
module, name, arguments = pickle.load(open("call", "rb"))
result = getattr(importlib.import_module(module), name)(*arguments)
pickle.dump(result, open("result", "wb"))
"""


def run_apart(function, *arguments, peer=False):
    """Call a benchmark function in a fresh process, with our package or Nixtla's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "call").write_bytes(
            pickle.dumps((function.__module__, function.__name__, arguments))
        )
        command = [PEER_PYTHON if peer else sys.executable, "-c", _CHILD, str(ROOT / "benchmarks")]
        subprocess.run(command, cwd=folder, check=True)
        return pickle.loads(Path(folder, "result").read_bytes())


def seconds(work, repeats=5, budget=4.0):
    """The fastest of several calls, stopping early once they have used the budget."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_table(header, rows):
    """Markdown, printed row by row as the rows are measured."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        cells = (
            f"{cell:.3g}"
            if isinstance(cell, float) and cell < 1000
            else f"{cell:,.0f}"
            if isinstance(cell, float)
            else str(cell)
            for cell in row
        )
        print("| " + " | ".join(cells) + " |", flush=True)
