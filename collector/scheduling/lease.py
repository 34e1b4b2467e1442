"""One run's hold on its nodes in Slurm. Synchronous, and given the time; `slurm.broker` makes the calls.

A run moves on from a round only after Slurm has been seen to hold its nodes later than the round's end.
Whatever a tenant or a cancellation did to that round is therefore never held against a node.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from collector import ranges, wording
from collector.model import Job, JobState, Order, Run, Verdict
from collector.plans.model import SlurmTerms
from collector.scheduling import wants
from collector.scheduling.advance import Conclusion, advance
from collector.scheduling.batches import Borrow, Interval, advance_batch, conclude_batches
from collector.scheduling.fleet import Node
from collector.scheduling.stages import Batch
from collector.slurm.allocation import Allocation, Ask
from collector.slurm.queue import PREFIX, QueuedJob
from collector.slurm.survey import Survey
from collector.slurm.terms import launches_with_srun, smallest_batch, time_limit
from collector.verdicts.baselines import Baselines
from workloads.catalogue import catalogue

BUSY = "busy in Slurm"
_JUST_BUSY = ("Resources", "Priority", "ReqNodeNotAvail", "Nodes required")
_NO_GROUP = "too few other nodes to form a group"
_MAKE_WAY_SECONDS = 60.0
# Slurm may take 3 s to start a job on idle nodes, and gives it a reason for waiting meanwhile.
_SHORTEST_WAIT_SECONDS = 5.0
# Suspects stand idle while they wait for partners.
_PARTNER_WAIT_SECONDS = 300.0
_MOST_BORROWINGS = 2


@dataclass(frozen=True)
class Sight:
    """One look at Slurm."""

    jobs: Mapping[str, Sequence[QueuedJob]]
    finished: Mapping[int, int]
    """By run, its `Lease.finished_jobs` before the look began."""
    survey: Survey | None


class Lease:
    def __init__(
        self, run: Run, terms: SlurmTerms, fleet: Mapping[str, Node], save: Callable[[Allocation], None]
    ) -> None:
        self.run, self.terms, self._fleet, self._save = run, terms, fleet, save
        self._live = [each for each in run.allocations if each.given_up_at is None]
        self._vouched: int | None = None
        """How many of its jobs are known to have ended on nodes that it still held. None until a look."""
        self._want: Interval | Borrow | Ask | None = None
        self._is_drawn_up = False
        self._survey = Survey()
        self._silence = ""
        self._stopped: tuple[Verdict, str] | None = None
        """Once it asks for no more: the verdict and cause for the nodes that it did not get."""
        self._hindered: dict[str, str] = {}
        self._without_partners = 0
        """The latest batch that gave up on getting any."""
        self._waiting_since = run.created_at
        self._pending_since = self.pending.asked_at if self.pending else 0.0

    @property
    def held(self) -> list[Allocation]:
        return [each for each in self._live if each.is_held]

    @property
    def pending(self) -> Allocation | None:
        return next((each for each in self._live if not each.is_held), None)

    @property
    def finished_jobs(self) -> int:
        """Zero while any is unfinished."""
        jobs = self.run.jobs
        return len(jobs) if all(job.state is JobState.FINISHED for job in jobs) else 0

    @property
    def may_start_jobs(self) -> bool:
        return self._vouched is not None

    @property
    def may_advance(self) -> bool:
        return self._want is None and (bool(self._stopped) or self._is_vouched)

    @property
    def has_news(self) -> bool:
        """Whether only a look at Slurm keeps it from going on."""
        if self._want is not None:
            return not self._is_drawn_up
        return not self._is_vouched and (self._vouched is None or bool(self.finished_jobs))

    @property
    def needs_survey(self) -> bool:
        is_submitted = self.pending is not None and self.pending.job_id
        may_change = isinstance(self._want, Interval) or (self._want is not None and not is_submitted)
        return may_change or bool(self.terms.outside)

    @property
    def _is_vouched(self) -> bool:
        return not (self.held or self.terms.outside) or self._vouched == len(self.run.jobs)

    def job_id_for(self, nodes: Iterable[str]) -> str:
        return next((each.job_id for each in self.held if set(each.nodes).issuperset(nodes)), "")

    def advance(
        self, baselines: Baselines, record: Callable[[Conclusion], None], now: float
    ) -> list[Order] | Conclusion:
        """No orders while it waits. `record` is given what a batch showed, before that is released."""
        plan, jobs, held = self.run.plan, self.run.jobs, self.held
        if self._stopped:
            return self._conclusion(baselines, *self._stopped)
        if not plan.goes_in_batches:
            needed = tuple(node for node in plan.nodes if node not in self.terms.outside)
            if held or not needed:
                return advance(plan, jobs, catalogue(), baselines)
            return self._wait_for(Ask(len(needed), len(needed), needed))
        nodes = frozenset(plan.nodes).intersection(node for each in held for node in each.nodes)
        batch = Batch(self._batch, nodes)
        result = advance_batch(plan, jobs, catalogue(), baselines, batch, may_borrow=self._may_borrow)
        if isinstance(result, list):
            return result
        if isinstance(result, Interval) and not result.wanted:
            return self._conclusion(baselines, Verdict.SKIPPED, BUSY)
        if isinstance(result, Interval) and held:
            record(result.so_far)
            self.give_up(now)
        return self._wait_for(result)

    def on_sight(self, sight: Sight, now: float) -> str:
        """Returns how it lost its nodes, if it did. It has then given them all up."""
        self._silence = ""
        losses = [self._follow(each, sight.jobs.get(each.name, ()), now) for each in list(self._live)]
        if survey := sight.survey:
            self._survey = survey
            if back := [n for n in self.terms.outside if not survey.is_empty_and_out_of_service(n)]:
                losses.append(f"Slurm has put {ranges.fold(back)} back in service")
        if loss := next(filter(None, losses), ""):
            return self._lose(loss, now)
        if self.run.id in sight.finished:
            self._vouched = max(self._vouched or 0, sight.finished[self.run.id])
        if self._want is not None and survey and (self.needs_survey or not self._is_drawn_up):
            self._draw_up(self._want, now)
        self._is_drawn_up = self._is_drawn_up or self.pending is not None
        self._mind_the_time(now)
        return ""

    def on_silence(self, problem: str, now: float) -> str:
        """As `on_sight`. Slurm gives nobody our nodes before their time is up, whether it answers or not."""
        self._silence = problem
        for each in self.held:
            if now > (each.granted_at or now) + each.time_limit:
                each.loss = f"Slurm job {each.job_id} passed its time limit while Slurm did not answer"
                return self._lose(each.loss, now)
        self._mind_the_time(now)
        return ""

    def on_answer(self, refusal: str, now: float) -> None:
        if refusal and self.pending:
            self.pending.loss = f"Slurm refused the allocation: {refusal}"
            self._stop_waiting(Verdict.INCONCLUSIVE, self.pending.loss, now)

    def make_way(self, now: float) -> None:
        """Ask for no more batches, if it is waiting for one and has had the time to get it."""
        if isinstance(self._want, Interval) and self._waited(now) > _MAKE_WAY_SECONDS:
            self._time_is_up(now)

    def postpone(self, seconds: float) -> None:
        self._pending_since += seconds
        if not self.held:  # Otherwise it is part of a batch's time, which does not count anyway.
            self._waiting_since += seconds

    def give_up(self, now: float) -> None:
        for allocation in list(self._live):
            self._give_up(allocation, now)

    def unvouched(self) -> list[Job]:
        """The jobs that a loss may have spoilt: the latest round's, unless it is known to be sound."""

        def round_of(job: Job) -> object:
            order = job.order
            return order.batch, order.step, order.round, order.variant and order.repeat

        jobs, batch = self.run.jobs, self.run.allocations[-1].batch if self.run.allocations else 0
        latest = [job for job in jobs[self._vouched or 0 :] if round_of(job) == round_of(jobs[-1])]
        return [job for job in latest if job.order.batch == batch]

    def describe(self) -> str:
        """What it is waiting for, if anything."""
        if self._silence and (self._want is not None or self.has_news):
            return f"waiting for Slurm to answer ({self._silence})"
        pending = self.pending
        if not (pending and pending.job_id):
            return ""
        ask, why = pending.ask, f" ({pending.reason})" if pending.reason else ""
        if self.held:
            what = "partners for its suspects"
        elif ask.nodes:
            partners = wording.count(ask.least - len(ask.nodes), "partner")
            what = ranges.fold(ask.nodes) + (f" and {partners}" if ask.pool else "")
        else:
            what = (f"any {ask.least} of " if ask.least < ask.most else "") + ranges.fold(ask.pool)
        return f"waiting for Slurm job {pending.job_id} to get {what}{why}"

    @property
    def _batch(self) -> int:
        if not self.run.plan.goes_in_batches:
            return 0
        return (
            self._live[0].batch if self._live else 1 + max((a.batch for a in self.run.allocations), default=0)
        )

    @property
    def _may_borrow(self) -> bool:
        # One srun cannot span two allocations.
        is_possible = not any(map(launches_with_srun, self.run.plan.steps))
        return (
            is_possible and 0 < len(self.held) <= _MOST_BORROWINGS and self._without_partners != self._batch
        )

    def _wait_for(self, want: Interval | Borrow | Ask) -> list[Order]:
        self._want, self._is_drawn_up = want, False
        return []

    def _follow(self, allocation: Allocation, seen: Sequence[QueuedJob], now: float) -> str:
        if not allocation.job_id:
            if not seen:
                return ""
            allocation.job_id = min(seen, key=lambda job: (job.has_ended, not job.is_running)).id
            self._save(allocation)
        job = next((job for job in seen if job.id == allocation.job_id), None)
        if job and not job.has_ended and not allocation.is_held:
            allocation.reason = job.reason if job.state in ("PENDING", "RUNNING") else job.state.lower()
            if job.is_running:
                allocation.nodes, allocation.granted_at, allocation.reason = job.nodes, now, ""
                self._save(allocation)
                self._want = None
            return ""
        if job and job.state == "RUNNING" and set(job.nodes).issuperset(allocation.nodes):
            return ""
        fate = "is gone" if not job else "lost some of its nodes" if job.state == "RUNNING" else job.fate
        allocation.loss = f"Slurm job {allocation.job_id} {fate}"
        if allocation.is_held or not self.run.plan.goes_in_batches:
            return allocation.loss
        self._stop_waiting(Verdict.INCONCLUSIVE, allocation.loss, now)
        return ""

    def _lose(self, loss: str, now: float) -> str:
        self.give_up(now)
        self._want = None
        return loss

    def _draw_up(self, want: Interval | Borrow | Ask, now: float) -> None:
        self._is_drawn_up = True
        ask = want if isinstance(want, Ask) else self._ask_for(want, now)
        if ask is None:
            self._stop_waiting(Verdict.SKIPPED, _NO_GROUP, now)
            return
        if pending := self.pending:
            # A pool that changes is no reason to go to the back of Slurm's queue.
            if pending.ask.nodes == ask.nodes and (ask.nodes or set(pending.ask.pool).issuperset(ask.pool)):
                return
            self._give_up(pending, now)
        run = self.run
        name, limit = (
            f"{PREFIX}{run.id}-{secrets.token_hex(4)}",
            time_limit(run.plan, self.terms, self._survey),
        )
        allocation = Allocation(name, run.id, len(run.allocations) + 1, self._batch, ask, now, limit)
        run.allocations.append(allocation)
        self._live.append(allocation)
        self._pending_since = now
        self._save(allocation)

    def _ask_for(self, want: Interval | Borrow, now: float) -> Ask | None:
        plan, survey = self.run.plan, self._survey
        self._hindered = {name: "offline" for name in plan.nodes if self._fleet[name].is_lost(now)}
        self._hindered |= {name: "drained" for name in plan.nodes if self._fleet[name].drained}
        self._hindered |= survey.hindered(plan.nodes, self.terms)
        used = {job.order.batch for job in self.run.jobs}
        for each in self.run.allocations:
            # Whoever took them from us had a reason. And a batch that came to nothing would do so again.
            if each.loss or (each.given_up_at and each.batch not in used):
                self._hindered |= dict.fromkeys(each.nodes, each.loss or _NO_GROUP)

        def fit(nodes: frozenset[str]) -> list[str]:
            return [node for node in plan.nodes if node in nodes and node not in self._hindered]

        if isinstance(want, Borrow):
            return wants.partners(fit(want.pool))
        wanted, good = fit(want.wanted), fit(want.good - want.wanted)
        return wants.next_batch(wanted, good, smallest_batch(plan), lambda n: survey.is_idle(n, self.terms))

    def _waited(self, now: float) -> float:
        """The time that its batches have taken does not count."""
        firsts = {each.batch: each for each in reversed(self.run.allocations) if each.granted_at}
        working = sum((each.given_up_at or now) - (each.granted_at or now) for each in firsts.values())
        return now - self._waiting_since - working

    def _mind_the_time(self, now: float) -> None:
        if self._want is None:
            return
        longest = self.terms.wait or 0
        age = now - self._pending_since if self.pending else 0
        if isinstance(self._want, Borrow):
            is_over = age > min(longest, _PARTNER_WAIT_SECONDS)
        else:
            is_over = self._waited(now) > longest
        if is_over and (age > _SHORTEST_WAIT_SECONDS or self._silence):
            self._time_is_up(now)

    def _time_is_up(self, now: float) -> None:
        job_id, reason = (self.pending.job_id, self.pending.reason) if self.pending else ("", "")
        why = f" ({reason})" if reason else ""
        if self._silence:
            self._stop_waiting(Verdict.INCONCLUSIVE, f"Slurm did not answer ({self._silence})", now)
        elif self.run.plan.goes_in_batches:
            self._stop_waiting(Verdict.SKIPPED, BUSY + ("" if reason.startswith(_JUST_BUSY) else why), now)
        else:
            waited = wording.duration(self._waited(now))
            cause = f"Slurm job {job_id} was still pending{why} after {waited}; see --slurm-wait"
            self._stop_waiting(Verdict.INCONCLUSIVE, cause, now)

    def _stop_waiting(self, verdict: Verdict, cause: str, now: float) -> None:
        if self.held:
            self._without_partners = self._batch
        else:
            self._stopped = verdict, cause
        if pending := self.pending:
            self._give_up(pending, now)
        self._want = None

    def _give_up(self, allocation: Allocation, now: float) -> None:
        allocation.given_up_at = now
        self._live.remove(allocation)
        self._save(allocation)

    def _conclusion(self, baselines: Baselines, verdict: Verdict, cause: str) -> Conclusion:
        plan, jobs = self.run.plan, self.run.jobs
        reached = {node for job in jobs for node in job.nodes}
        untested = {node: self._hindered.get(node, cause) for node in plan.nodes if node not in reached}
        return conclude_batches(plan, jobs, catalogue(), baselines, untested, verdict)
