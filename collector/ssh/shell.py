"""Gets a list of arguments to a host unchanged, although sshd hands a string to the user's shell.

That shell may be csh or fish, which quote differently. So it only ever sees LOGIN_COMMAND, and /bin/sh
reads the real command from the first line of the input.
"""

import shlex
from collections.abc import Sequence

LOGIN_COMMAND = """exec /bin/sh -c 'IFS= read -r line && eval "$line"'"""
GO = b"\n"
KILL_AFTER = 2
"""Seconds between asking a command to stop and killing it."""

# What came before the mark is from rc files or sudo. `timeout` gives the command a process group, and
# passes signals on to all of it. The last shell is for built-ins such as ulimit.
_START = (
    'echo "$0 $$"; echo "$0 $$" >&2; read -r go || exit; '
    'limit=$1; shift; set -- /bin/sh -c \'"$@"\' sh "$@"; '
    f'command -v timeout >/dev/null && exec timeout -k {KILL_AFTER} "$limit" "$@"; exec "$@"'
)


def command_line(
    argv: Sequence[str], mark: str, *, timeout: float | None, sudo_prompt: str | None, terminal: bool
) -> bytes:
    """Prints `mark` and a process id on both streams, and runs the command only once it has read GO."""
    if not argv or any("\0" in argument for argument in argv):
        raise ValueError("a command needs a program, and cannot hold a NUL")
    command = shlex.join(["/bin/sh", "-c", _START, mark, f"{timeout or 0:f}", *argv])
    script = f"exec {command}"
    if sudo_prompt:
        elevated = f'exec sudo -S -p {shlex.quote(sudo_prompt)} -- "$@"'
        script = f'set -- {command}; [ "$(id -u)" = 0 ] && exec "$@"; {elevated}'
    if terminal:
        # A terminal from sshd would mix the two outputs and mangle binary input. This one is only held.
        held = shlex.quote(f"exec <&3 >&4 2>&5 3<&- 4>&- 5>&-; {script}")
        script = f"SHELL=/bin/sh exec script -qec {held} /dev/null 3<&0 4>&1 5>&2 </dev/null >/dev/null"
    one_line = shlex.quote(script).replace("\n", "'\"$newline\"'")
    line = f"newline=$(printf '\\n.'); newline=${{newline%.}}; eval {one_line}\n"
    return line.encode(errors="surrogateescape")
