"""What a plan asks of Slurm, once the site has had its say. No I/O."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from collector.plans.model import Plan, SlurmTerms, Step
from collector.slurm.site import Site
from collector.slurm.survey import Survey
from workloads.catalogue import catalogue

DEFAULT_WAIT = 3600.0
# For a job's start and for the collector's own margins, which no step's timeout covers.
_SPARE_SECONDS = 600


def on_site(terms: SlurmTerms | None, site: Site) -> SlurmTerms | None:
    """None if the run is to hold no allocation."""
    if terms is None and not site.required:
        return None
    terms = terms or SlurmTerms()
    return dataclasses.replace(
        terms,
        partition=terms.partition or site.partition,
        account=terms.account or site.account,
        qos=terms.qos or site.qos,
        reservation=terms.reservation or site.reservation,
        wait=terms.wait or site.wait or DEFAULT_WAIT,
    )


def time_limit(plan: Plan, terms: SlurmTerms, survey: Survey) -> float:
    """Only an administrator may extend a job, so it is generous: retests get the longest step's time."""
    if terms.time_limit:
        return terms.time_limit
    timeouts = [step.timeout for step in plan.steps]
    running = sum(timeouts) * plan.experiment.repeats if plan.experiment else sum(timeouts) + max(timeouts)
    building = max((step.runtime.build.timeout for step in plan.steps if step.runtime.build), default=0)
    return min(running + building + _SPARE_SECONDS, survey.longest_time(terms))


def smallest_batch(plan: Plan) -> int:
    return max(step.group_size or min(2, len(plan.nodes)) for step in plan.steps)


def launches_with_srun(step: Step) -> bool:
    return _in_allocation(step, "") is not None


def inside(step: Step, job_id: str) -> Mapping[str, Any]:
    """Its parameters, on nodes that this Slurm job holds. Without an id, no job holds them."""
    return (_in_allocation(step, job_id) if job_id else None) or step.parameters


def _in_allocation(step: Step, job_id: str) -> Mapping[str, Any] | None:
    workload = catalogue().get(step.workload)
    return workload.in_allocation(step.parameters, job_id) if workload and workload.in_allocation else None
