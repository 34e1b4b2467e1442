"""Asking the person at the terminal for a secret, whatever standard input and output are."""

import atexit
import contextlib
import getpass
import os
import termios
import threading

from collector.cli.terminal import harmless

asking = threading.Event()
"""Set while a prompt is on the screen, so that no line of progress is drawn over it."""


def has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDWR))
    except OSError:
        return False
    return True


def secret(prompt: str) -> str | None:
    """None if there is no terminal or no answer."""
    if not has_terminal():
        return None
    # After Ctrl-C the program ends with this thread still waiting, and echo still off.
    terminal = os.open("/dev/tty", os.O_RDWR)
    modes = termios.tcgetattr(terminal)

    @atexit.register
    def restore() -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSANOW, modes)

    asking.set()
    try:
        os.write(terminal, b"\r\x1b[K")
        return getpass.getpass(harmless(prompt))
    except EOFError:
        return None
    finally:
        asking.clear()
        atexit.unregister(restore)
        os.close(terminal)
