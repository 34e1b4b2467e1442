"""What the site has decided about Slurm."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    required: bool = False
    """Whether every run holds an allocation, with or without --slurm."""
    partition: str = ""
    account: str = ""
    qos: str = ""
    reservation: str = ""
    wait: float | None = None
    """The longest wait for an allocation, in seconds. Like the four above, a run may override it."""
    drain: float = 0.0
    """The share of the fleet that may be drained in Slurm at once. Zero turns draining off."""
