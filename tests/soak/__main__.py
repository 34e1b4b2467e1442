"""python -m tests.soak --seed 1 --faults 200. It needs root, and exits with 1 if a check fails."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.soak import checks

# The shell is the first process there, and reaps orphans. Nothing outlives it, and no mount shows outside.
_APART = (
    "unshare",
    "--mount",
    "--net",
    "--pid",
    "--mount-proc",
    "--kill-child",
    "sh",
    "-c",
    '"$@"; exit',
    "-",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument(
        "--seed", type=int, default=1, help="chooses the faults, their order and their targets"
    )
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument(
        "--nodes", type=int, default=4, choices=range(2, 17), metavar="N", help="in each fleet"
    )
    parser.add_argument("--minutes", type=float, default=20, help="no fault begins after this time")
    parser.add_argument("--longest", type=float, default=32, metavar="SECONDS", help="that a fault lasts")
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the logs and evidence.json")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        if os.geteuid():
            parser.error("it needs root, to make namespaces and small disks")
        if options.out and options.out.exists():
            parser.error(f"{options.out} exists already")
        os.execvp(_APART[0], [*_APART, sys.executable, "-m", "tests.soak", *sys.argv[1:], "--inside"])

    os.environ |= {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    from tests.soak.soak import soak

    folder = (options.out or Path(tempfile.mkdtemp(prefix="soak-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    settings = {name: getattr(options, name) for name in ("seed", "nodes", "minutes", "longest")}
    evidence = soak(folder, count=options.faults, **settings)
    (folder / "evidence.json").write_text(json.dumps(evidence))
    print(*figures(evidence), sep="\n")
    problems = [f"{name}: {each}" for name, found in checks.problems(evidence).items() for each in found]
    if len(evidence["faults"]) < options.faults:
        problems.append(f"only {len(evidence['faults'])} faults began in {options.minutes:g} minutes")
    print("\n".join([*problems, f"The logs are in {folder}."]) if problems else "Every check holds.")
    if not problems and not options.out:
        shutil.rmtree(folder, ignore_errors=True)
    return bool(problems)


def figures(evidence):
    def counted(names):
        return ", ".join(f"{name} {count}" for name, count in sorted(Counter(names).items()))

    fleets, faults = evidence["fleets"], evidence["faults"]
    yield f"Seed {evidence['seed']}: {len(faults)} faults in {evidence['seconds']:.0f} s"
    yield f"  by kind: {counted(kind for kind, _ in faults)}"
    yield f"  by the node's phase: {counted(phase for _, phase in faults)}"
    yield f"Runs: {counted(run['verdict'] for fleet in fleets for run in fleet['runs'])}"
    yield f"  all at rest {evidence['seconds_to_settle']:.0f} s after the last fault"
    owed = sum(len(checks.owed(fleet)) for fleet in fleets)
    torn = sum(entry["torn"] for fleet in fleets for entry in checks.missing(fleet))
    yield f"Measurements: {owed} made, {torn} lost with a torn spool"
    yield "Growth from the second quarter of a life to its last:"
    for name, samples in checks.long_lives(evidence):
        memory, descriptors = checks.growth(samples)
        size = f"{memory / 2**20:+.1f} MiB to {samples[-1][0] / 2**20:.0f}"
        yield f"  {name}, {len(samples)} s: {size}, {descriptors:+} descriptors"


if __name__ == "__main__":
    sys.exit(main())
