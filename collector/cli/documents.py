"""The JSON that `--json` prints. Scripts rely on it: add keys, and never change one."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
from google.protobuf.message import Message

from rackproof.v1 import common_pb2, fleet_pb2
from rackproof.v1 import operator_pb2 as pb

Document = dict[str, Any]


def emit(document: object) -> None:
    # The standard library indents in Python, which takes seconds for a large run.
    text = json.dumps(document)
    try:
        print(msgspec.json.format(text, indent=2))
    except msgspec.DecodeError:  # It has a NaN, or half of a surrogate pair.
        print(json.dumps(document, indent=2))


def word(message: Message, field: str) -> str:
    """An enum's value as users see it: `pass` for VERDICT_PASS, and nothing if it is unspecified."""
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    number = getattr(message, field)
    value = enum.values_by_number.get(number) if enum and number else None
    return str(value.name.rpartition("_")[2].lower()) if value else ""


def _optional(message: Message, field: str) -> object:
    return getattr(message, field) if message.HasField(field) else None


def _sorted(mapping: Mapping[str, str]) -> dict[str, str]:
    return {key: mapping[key] for key in sorted(mapping)}  # Protobuf's `items` is written in Python.


def node(shown: pb.Node) -> Document:
    return {
        "name": shown.name,
        "state": word(shown, "state"),
        "labels": _sorted(shown.labels),
        "inventory": [
            {
                "kind": device.kind,
                "name": device.name,
                "model": device.model,
                "attributes": _sorted(device.attributes),
            }
            for device in shown.inventory
        ],
        "fingerprint": _sorted(shown.fingerprint),
        "version": shown.version,
        "last_seen": _optional(shown, "last_seen"),
        "class": shown.hardware_class,
        "drained": _note(shown.drained) if shown.HasField("drained") else None,
    }


def workload(shown: pb.Workload) -> Document:
    return {
        "name": shown.name,
        "summary": shown.summary,
        "parameters": [
            {"name": p.name, "default": p.default, "description": p.description} for p in shown.parameters
        ],
        "metrics": [
            {"name": m.name, "unit": m.unit, "better": m.better, "description": m.description}
            for m in shown.metrics
        ],
        "labels": list(shown.labels),
    }


def token(shown: pb.Token) -> Document:
    return {
        "id": shown.id,
        "role": word(shown, "role"),
        "name": shown.name,
        "created_at": shown.created_at,
        "expires_at": _optional(shown, "expires_at"),
    }


def run_header(shown: pb.Run) -> Document:
    return {
        "id": shown.id or None,
        "name": shown.name,
        "kind": shown.kind,
        "state": word(shown, "state"),
        "verdict": word(shown, "verdict") or None,
        "reasons": list(shown.reasons),
        "node_range": shown.node_range,
        "created_by": shown.created_by,
        "created_at": shown.created_at,
        "finished_at": _optional(shown, "finished_at"),
    }


def run(shown: pb.Run) -> Document:
    def turn(job: pb.Job) -> Document:
        return {"variant": shown.steps[job.step - 1].variant, "repeat": job.repeat} if shown.baseline else {}

    results: dict[str, list[Document]] = defaultdict(list)
    places = {
        job.number: (results[job.purpose], {"step": job.step, "job": job.number, **turn(job)})
        for job in shown.jobs
    }
    for result in shown.results:
        found, place = places[result.job]
        found.append(
            {
                "workload": result.workload,
                **_measurement(result.measurement),
                **place,
                "headline": result.headline,
            }
        )

    return run_header(shown) | {
        "rounds": shown.rounds,
        **({"baseline": shown.baseline, "repeats": shown.repeats} if shown.baseline else {}),
        "steps": [
            {
                "workload": step.workload,
                "params": json.loads(step.parameters),
                **({"variant": step.variant} if shown.baseline else {}),
                "group": step.group,
                "runtime": step.runtime,
                "notes": list(step.notes),
                "verdict": word(step, "verdict") or None,
            }
            for step in shown.steps
        ],
        "nodes": [
            {"name": each.name, "verdict": word(each, "verdict") or None, "reasons": list(each.reasons)}
            for each in shown.nodes
        ],
        "jobs": [_job(job) | turn(job) for job in shown.jobs],
        "measurements": results["measure"],
        "confirmations": results["confirm"],
        **({"slurm": _slurm_use(shown.slurm)} if shown.HasField("slurm") else {}),
    }


def slurm_terms(shown: pb.SlurmTerms) -> Document:
    return {
        "partition": shown.partition or None,
        "account": shown.account or None,
        "qos": shown.qos or None,
        "reservation": shown.reservation or None,
        "wait": _optional(shown, "wait_seconds"),
        "time_limit": _optional(shown, "time_limit_seconds"),
    }


def _slurm_use(shown: pb.SlurmUse) -> Document:
    return slurm_terms(shown.terms) | {
        "allocations": [
            {
                "job_id": each.job_id or None,
                "state": each.state,
                "node_range": each.node_range or None,
                "reason": each.reason or None,
            }
            for each in shown.allocations
        ],
        "waiting": shown.waiting or None,
        "untested": _sorted(shown.untested),
        "notes": list(shown.notes),
    }


def baseline(shown: fleet_pb2.Baseline) -> Document:
    return {
        "subject": shown.subject,
        "workload": shown.workload,
        "runtime": shown.runtime,
        "metric": shown.metric,
        "unit": shown.unit,
        "labels": _sorted(shown.labels),
        "value": _optional(shown, "value"),
        "latest": shown.latest,
        "recent": list(shown.recent),
        "pinned": _note(shown.pinned) if shown.HasField("pinned") else None,
    }


def explanation(shown: fleet_pb2.ExplainResponse) -> Document:
    return node(shown.node) | {
        "findings": [
            {
                "about": finding.about,
                "check": finding.check,
                "workload": finding.workload,
                "reason": finding.reason,
                "node_range": finding.node_range,
                "run": finding.run,
                "opened_at": finding.opened_at,
                "seen_at": finding.seen_at,
                "size": _optional(finding, "size"),
            }
            for finding in shown.findings
        ],
        "baselines": [baseline(each) for each in shown.baselines],
        "runs": [
            {"id": r.id, "name": r.name, "finished_at": r.finished_at, "verdict": word(r, "verdict")}
            for r in shown.runs
        ],
        "fingerprint_changes": [
            {"at": c.at, "run": c.run, "changes": list(c.changes)} for c in shown.changes
        ],
    }


def _note(shown: pb.Note) -> Document:
    return {"at": shown.at, "by": shown.by or None, "reason": shown.reason}


def _job(shown: pb.Job) -> Document:
    return {
        "number": shown.number,
        "step": shown.step,
        "round": shown.round,
        "purpose": shown.purpose,
        "stage": shown.stage,
        "source": shown.source or None,
        "nodes": list(shown.nodes),
        "state": word(shown, "state"),
        "verdict": word(shown, "verdict") or None,
        "reasons": list(shown.reasons),
        "recorded": {node: _sorted(shown.recorded[node].values) for node in sorted(shown.recorded)},
        "accelerator": shown.accelerator or None,
        "started_at": _optional(shown, "started_at"),
        "finished_at": _optional(shown, "finished_at"),
        "activity": shown.activity,
        "samples": {sample.metric: sample.value for sample in shown.samples},
    }


def _measurement(shown: common_pb2.Measurement) -> Document:
    return {
        "metric": shown.metric,
        "value": shown.value,
        "unit": shown.unit,
        "nodes": list(shown.nodes),
        "labels": _sorted(shown.labels),
        "devices": _sorted(shown.devices),
        "ceiling": _optional(shown, "ceiling"),
    }
