"""A job's allocation in Slurm."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def is_slurm(launcher: str) -> bool:
    return "srun" in Path(launcher).name


def in_allocation(parameters: Mapping[str, Any], job_id: str) -> Mapping[str, Any] | None:
    """An srun that asked for nodes of its own would wait for those that the collector holds for it."""
    if not is_slurm(parameters.get("launcher", "")):
        return None
    return {**parameters, "launcher_arguments": [*parameters["launcher_arguments"], f"--jobid={job_id}"]}


def job_name(job: str) -> str:
    return f"rackproof-{job}"


def cancel_command(srun: str, job: str) -> list[str]:
    """By name, so that an allocation in which the agents themselves run is left alone."""
    return [str(Path(srun).with_name("scancel")), f"--name={job_name(job)}"]
