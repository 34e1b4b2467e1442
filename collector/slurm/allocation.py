"""One job in Slurm's queue that holds nodes for a run. No I/O and no clock."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ask:
    """All of `nodes`, and as many of `pool` as Slurm can give, to make from `least` to `most` in all."""

    least: int
    most: int
    nodes: tuple[str, ...] = ()
    pool: tuple[str, ...] = ()


@dataclass
class Allocation:
    name: str
    """The Slurm job's. It is unique, so the job is found even if its id never reached us."""
    run_id: int
    number: int
    batch: int
    ask: Ask
    asked_at: float
    time_limit: float
    job_id: str = ""
    unanswered_at: float | None = None
    """When it was last submitted without an answer. Slurm may act on that submission later."""
    nodes: tuple[str, ...] = ()
    granted_at: float | None = None
    given_up_at: float | None = None
    """When the run stopped counting on it. From then on it is to be released."""
    loss: str = ""
    """How it ended, if that was not our doing."""
    gone: bool = False
    """Whether Slurm has been seen to be rid of it."""
    reason: str = ""
    """Why it is pending, as Slurm last said. Not stored."""
    is_cancelled: bool = False
    """Whether its job has ended, though another of its name may yet turn up. Not stored."""

    @property
    def is_held(self) -> bool:
        return self.granted_at is not None and self.given_up_at is None

    @property
    def state(self) -> str:
        if self.loss:
            return "lost"
        if self.given_up_at is not None:
            return "released"
        return "held" if self.is_held else "pending"
