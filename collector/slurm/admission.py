"""Finding out what Slurm would refuse while the operator is still there to hear it."""

import dataclasses
from collections.abc import Sequence

from collector import ranges, wording
from collector.plans.document import PlanError
from collector.plans.model import Plan, SlurmTerms
from collector.slurm import queue
from collector.slurm.allocation import Ask
from collector.slurm.commands import Refused, SlurmError
from collector.slurm.survey import UNKNOWN, Survey, by_cause, take_survey
from collector.slurm.terms import smallest_batch, time_limit
from workloads.parameters import unknown_name


class Admission:
    """Its methods raise `PlanError`."""

    def __init__(self, terms: SlurmTerms, survey: Survey) -> None:
        self._terms, self._survey = terms, survey

    @classmethod
    async def on(cls, terms: SlurmTerms) -> "Admission":
        try:
            survey = await take_survey()
        except SlurmError as error:
            raise _unanswered(error) from None
        for name in filter(None, terms.partition.split(",")):
            if name not in survey.partitions:
                raise PlanError(unknown_name("Slurm partition", name, survey.partitions))
        if terms.time_limit and terms.time_limit > (longest := survey.longest_time(terms)):
            raise PlanError(f"--slurm-time: the partition allows at most {wording.duration(longest)}")
        return cls(terms, survey)

    def hindered(self, nodes: Sequence[str]) -> dict[str, str]:
        """Those that a run should not choose by itself, each with its cause."""
        hindered = self._survey.hindered(nodes, self._terms)
        if nodes and len(hindered) == len(nodes):
            raise PlanError(f"Slurm can give none of the nodes: {self._account(hindered)}")
        return hindered

    def is_idle(self, node: str) -> bool:
        return self._survey.is_idle(node, self._terms)

    def is_hindered(self, node: str) -> bool:
        return bool(self._survey.hindrance(node, self._terms))

    async def admit(self, plan: Plan, left_out: dict[str, str]) -> Plan:
        """For a run that holds all of its nodes at once."""
        survey = self._survey
        outside = tuple(filter(survey.is_empty_and_out_of_service, plan.nodes))
        needed = tuple(node for node in plan.nodes if not survey.is_empty_and_out_of_service(node))
        if draining := list(filter(survey.is_draining, needed)):
            raise PlanError(
                f"Slurm is draining {ranges.fold(draining)}, where jobs are still running. "
                "Try again when sinfo says `drained`."
            )
        hindered = survey.hindered(needed, self._terms)
        if unknown := {node: cause for node, cause in hindered.items() if cause == UNKNOWN}:
            raise PlanError(f"Slurm cannot allocate {self._account(unknown)}")
        if needed:
            await self._rehearse(plan, Ask(len(needed), len(needed), needed), hindered)
        notes = [f"left out {nodes} ({cause})" for cause, nodes in by_cause(left_out).items()]
        if outside:
            notes.append(f"no allocation is needed for {ranges.fold(outside)} (out of service and empty)")
        terms = dataclasses.replace(self._terms, outside=outside, notes=tuple(notes))
        return dataclasses.replace(plan, slurm=terms)

    async def check_recurring(self, plan: Plan) -> list[str]:
        """Returns warnings. Which nodes are in service today says little of tomorrow."""
        hindered = self._survey.hindered(plan.nodes, self._terms)
        pool, least = tuple(node for node in plan.nodes if node not in hindered), smallest_batch(plan)
        if len(pool) >= least:
            await self._rehearse(plan, Ask(least, len(pool), pool=pool), {})
        return [f"if it were due now, it would leave out {self._account(hindered)}"] if hindered else []

    async def _rehearse(self, plan: Plan, ask: Ask, hindered: dict[str, str]) -> None:
        try:
            await queue.rehearse(ask, self._terms, time_limit(plan, self._terms, self._survey), self._survey)
        except Refused as error:
            why = f". It cannot give {self._account(hindered)}" if hindered else ""
            raise PlanError(f"Slurm refuses the allocation{_described(self._terms)}: {error}{why}") from None
        except SlurmError as error:
            raise _unanswered(error) from None

    def _account(self, hindered: dict[str, str]) -> str:
        text = wording.listed([f"{nodes} ({cause})" for cause, nodes in by_cause(hindered).items()])
        if UNKNOWN in hindered.values():
            return f"{text}. An agent's --name must be its node's name in Slurm."
        homes = [name for name, nodes in self._survey.partitions.items() if nodes.issuperset(hindered)]
        if homes and all("partition" in cause for cause in hindered.values()):
            return f"{text}. Try --slurm-partition {homes[0]}."
        return text


def _described(terms: SlurmTerms) -> str:
    names = ("partition", "account", "qos", "reservation")
    given = [f"{name} {getattr(terms, name)}" for name in names if getattr(terms, name)]
    return f" ({', '.join(given)})" if given else ""


def _unanswered(error: SlurmError) -> PlanError:
    return PlanError(f"the run needs a Slurm allocation, and Slurm cannot be asked: {error}")
