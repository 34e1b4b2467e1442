"""What a soak leaves to be checked, as plain data. It comes from the ranks, the kernel and the raw tables."""

import json
import os

import psutil

from rackproof.v1 import operator_pb2 as pb


def of_fleet(fleet):
    lines = [line.split() for line in fleet.ledger.read_text().splitlines()]
    done = {int(serial) for mark, serial, *_ in lines if mark == "done"}
    touched = set().union(*(touched for *_, touched in fleet.tears))

    def is_excused(serial, job, state):
        """It was in the damaged bytes, or its job's events had not been spooled when they were damaged."""
        return serial in touched or any(
            state == torn and job in jobs and serial not in spooled for torn, jobs, spooled, _ in fleet.tears
        )

    jobs = {job: (str(run), n) for job, run, n in fleet.query("SELECT id, run_id, attempt FROM jobs")}
    findings = fleet.query("SELECT run_id, about, CAST(nodes AS TEXT), reason FROM findings")
    return {
        "name": fleet.folder.name,
        "ledger": [
            {
                "serial": int(serial),
                "job": job,
                "done": int(serial) in done,
                "torn": is_excused(int(serial), job, state),
            }
            for mark, serial, job, state in lines
            if mark == "begun"
        ],
        "stored": fleet.query("SELECT value, job_id FROM measurements WHERE metric = 'serial'"),
        "attempts": [f"{job}-{attempt}" for job, (_, attempt) in jobs.items()],
        "accepted": fleet.accepted,
        "signalled": [(jobs[key.rpartition("-")[0]][0], node) for node, key in fleet.signalled],
        "runs": [_run(run) for run in fleet.runs()],
        "findings": [
            {"run": str(run), "about": about, "nodes": json.loads(nodes), "reason": reason}
            for run, about, nodes, reason in findings
        ],
    }


def _run(run):
    return {
        "id": run.id,
        "verdict": pb.Verdict.Name(run.verdict).removeprefix("VERDICT_").lower(),
        "reasons": [
            *run.reasons,
            *(why for job in run.jobs if job.verdict == pb.VERDICT_FAIL for why in job.reasons),
        ],
        "failed": {node.name: list(node.reasons) for node in run.nodes if node.verdict == pb.VERDICT_FAIL},
    }


def strays(services, postgres):
    """Of all in the soak's namespace, what is no service, no idle launcher of one, and not the database."""
    known = {1, os.getpid()}
    for service in services:
        known |= {service.process.pid, *(child.pid for child in service.children())}
    return [
        f"{process.pid} {' '.join(process.info['cmdline'] or ())}"
        for process in psutil.process_iter(["cmdline", "status", "name"])
        if process.pid not in known
        and process.info["status"] != psutil.STATUS_ZOMBIE
        and not (postgres and process.info["name"] == "postgres")
    ]
