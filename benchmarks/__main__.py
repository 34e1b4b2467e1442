"""Runs the benchmarks, and exits with 1 if one misses a target or breaks."""

import argparse
import importlib
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.figures import Skipped

# Each is a module with `run(folder) -> Iterator[Figure]` and a docstring whose first line is its title.
BENCHMARKS = (
    "help",
    "launch",
    "agreement",
    "shaped",
    "training",
    "cancel",
    "idle",
    "scale",
    "breaking",
    "history",
    "detection",
    "comparison",
    "traces",
)


def measure(name: str) -> str:
    """Print each figure as it comes, and return the outcome."""
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"{name}: {str(module.__doc__).splitlines()[0]}", flush=True)
    outcome = "met"
    with tempfile.TemporaryDirectory(prefix="rackproof-bench-") as folder:
        try:
            for figure in module.run(Path(folder)):
                print(f"  {figure}", flush=True)
                if not figure.met:
                    outcome = "missed"
        except Skipped as reason:
            print(f"  skipped: {reason}")
            return "skipped"
        except Exception:  # noqa: BLE001  The other benchmarks are still worth running.
            traceback.print_exc()
            return "broken"
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; by default all")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}. Choose from {', '.join(BENCHMARKS)}.")
    outcomes = {}
    for name in names:
        outcomes[name] = measure(name)
        print()
    print(", ".join(f"{name} {outcome}" for name, outcome in outcomes.items()))
    return int(not {"met", "skipped"}.issuperset(outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
