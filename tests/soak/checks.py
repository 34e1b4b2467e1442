"""What must hold after a soak. Each check takes the evidence, and yields what is wrong."""

import itertools
import statistics
from collections import Counter

MOST_MEMORY_GROWTH = 8 * 2**20
MOST_DESCRIPTOR_GROWTH = 8
# In a shorter life, warming up cannot be told from a leak.
SHORTEST_LIFE_SECONDS = 120


def owed(fleet):
    """The measurements of an attempt that the collector repeated are dropped by design."""
    attempts = set(fleet["attempts"])
    return [entry for entry in fleet["ledger"] if entry["done"] and entry["job"] in attempts]


def missing(fleet):
    stored = {int(value) for value, _ in fleet["stored"]}
    return [entry for entry in owed(fleet) if entry["serial"] not in stored]


def lost(evidence):
    for fleet in evidence["fleets"]:
        for job, count in Counter(entry["job"] for entry in missing(fleet) if not entry["torn"]).items():
            yield f"{count} measurements of job {job} in {fleet['name']}"


def doubled(evidence):
    for fleet in evidence["fleets"]:
        attempts = set(fleet["attempts"])
        made = {(e["serial"], e["job"].rpartition("-")[0]) for e in fleet["ledger"] if e["job"] in attempts}
        for (value, job), count in Counter((int(value), job) for value, job in fleet["stored"]).items():
            if count > ((value, job) in made):
                yield f"{value} is stored {count} times for job {job} in {fleet['name']}"


def stuck(evidence):
    yield from evidence["unsettled"]
    for fleet in evidence["fleets"]:
        verdicts = {run["id"]: run["verdict"] for run in fleet["runs"]}
        for run in fleet["accepted"]:
            if verdicts.get(run, "unspecified") == "unspecified":
                yield f"run {run} of {fleet['name']} was accepted, and has no verdict"
        if verdicts.get(fleet["last_run"]) != "pass":
            yield f"run {fleet['last_run']} of {fleet['name']} met no fault, and did not pass"


def orphaned(evidence):
    yield from evidence["strays"]


def blamed(evidence):
    """Only a signal to a rank may fail anything: that rank's run and, of the nodes, only its own."""
    for fleet in evidence["fleets"]:
        signalled = {tuple(pair) for pair in fleet["signalled"]}
        runs = {run for run, _ in signalled}
        for run in fleet["runs"]:
            if run["verdict"] == "fail" and run["id"] not in runs:
                yield f"run {run['id']} of {fleet['name']} failed: {run['reasons']}"
            for node, reasons in run["failed"].items():
                if (run["id"], node) not in signalled:
                    yield f"{node} failed run {run['id']}: {reasons}"
        for finding in fleet["findings"]:
            if not all((finding["run"], node) in signalled for node in finding["nodes"]):
                yield f"a finding in {fleet['name']}: {finding}"


def growth(samples):
    """Of memory and descriptors, from a life's second quarter to its last. The least of each is at rest."""
    return [floors[-1] - floors[1] for floors in _floors(samples, 4)]


def _pace(samples):
    """What a life's usual rate would add up to. One step, such as the import of a library, is no leak."""
    return [8 * statistics.median(b - a for a, b in itertools.pairwise(f)) for f in _floors(samples, 8)]


def _floors(samples, parts):
    edges = [len(samples) * part // parts for part in range(parts + 1)]
    for column in zip(*samples, strict=True):
        yield [min(column[start:end]) for start, end in itertools.pairwise(edges)]


def long_lives(evidence):
    return [(name, life) for name, life in evidence["lives"] if len(life) >= SHORTEST_LIFE_SECONDS]


def leaked(evidence):
    for name, samples in long_lives(evidence):
        memory, descriptors = map(min, growth(samples), _pace(samples))
        if memory > MOST_MEMORY_GROWTH or descriptors > MOST_DESCRIPTOR_GROWTH:
            yield f"{name} grew by {memory / 2**20:.1f} MiB and {descriptors} descriptors"


def crashed(evidence):
    yield from evidence["crashes"]


def problems(evidence):
    checks = (lost, doubled, stuck, orphaned, blamed, leaked, crashed)
    return {check.__name__: found for check in checks if (found := list(check(evidence)))}
