"""Running one of Slurm's programs, and saying why it failed."""

import asyncio
import contextlib
import os
import re
import signal

# Longer than Slurm's own MessageTimeout of 10 s, so that its message usually comes first.
TIMEOUT_SECONDS = 30.0
_SLURM_VARIABLE = re.compile(r"S(ACCT|ALLOC|BATCH|CANCEL|CONTROL|INFO|LURM|QUEUE|RUN)_")
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_JWT", "SLURM_SACK_")
_NO_ANSWER = re.compile(
    "Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Connection re(fused|set)"
    "|Communication (connection|shutdown) failure|Message (send|receive) failure|in standby mode"
    "|Protocol authentication error|Munge encode failed|Could not establish a configuration source",
    re.IGNORECASE,
)


class SlurmError(Exception):
    """The text names the program and quotes Slurm."""


class Refused(SlurmError):
    """Slurm understood and said no."""


class Unreachable(SlurmError):
    """No answer came, so the request may or may not have been carried out."""


class Missing(SlurmError):
    """The program is not installed here, or cannot be started."""


async def slurm(program: str, *arguments: str, input: str = "", timeout: float = TIMEOUT_SECONDS) -> str:
    """Returns what the program printed."""
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *arguments,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=_environment(),
            start_new_session=True,
        )
    except OSError as error:
        raise Missing(
            f"{program} cannot be run on the collector's host: {error.strerror}. "
            "Install Slurm's client programs there, on the collector's PATH"
        ) from error
    try:
        async with asyncio.timeout(timeout):
            streams = await process.communicate(input.encode())
    except TimeoutError:
        raise Unreachable(f"{program} gave no answer in {timeout:g} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    output, errors = (stream.decode(errors="replace") for stream in streams)
    if process.returncode == 0:
        return output
    # scontrol prints some of its refusals on standard output.
    said = _message(program, errors.strip() or output) or f"it ended with status {process.returncode}"
    raise (Unreachable if _NO_ANSWER.search(said) else Refused)(f"{program}: {said}")


def _environment() -> dict[str, str]:
    """Slurm's programs take defaults for most options from variables, such as SQUEUE_STATES."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_FINDS_THE_CLUSTER) or not _SLURM_VARIABLE.match(name)
    }


def _message(program: str, text: str) -> str:
    prefix = re.compile(rf"^{re.escape(program)}: (error: |fatal: )?")
    lines = (prefix.sub("", line.strip()) for line in text.splitlines())
    return "; ".join(dict.fromkeys(filter(None, lines)))
