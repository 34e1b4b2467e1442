"""Running as a systemd service: readiness, the watchdog and the journal. Harmless anywhere else."""

import asyncio
import contextlib
import faulthandler
import logging
import os
import socket
from dataclasses import dataclass

_PINGS_PER_PERIOD = 4
_PRIORITIES = ((logging.CRITICAL, 2), (logging.ERROR, 3), (logging.WARNING, 4), (logging.INFO, 6))


@dataclass(frozen=True)
class Notifier:
    """Speaks the protocol of sd_notify(3)."""

    address: str = ""
    watchdog_seconds: float = 0.0

    @classmethod
    def take(cls) -> "Notifier":
        """Removes systemd's variables, or a child such as Podman would speak for this process."""
        address, period, watched = (
            os.environ.pop(name, "") for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
        )
        if not period.isdigit() or watched not in ("", str(os.getpid())):
            return cls(address)
        faulthandler.enable()  # The watchdog sends SIGABRT, and the journal then shows where it hung.
        return cls(address, int(period) / 1e6)

    def ready(self) -> None:
        self._send("READY=1")

    def status(self, text: str) -> None:
        """For `systemctl status`."""
        self._send(f"STATUS={' '.join(text.split())[:500]}")

    def stopping(self) -> None:
        self._send("STOPPING=1\nSTATUS=Stopping")

    async def keep_alive(self) -> None:
        """From the event loop, so that a loop that is stuck gets the process restarted."""
        while self.watchdog_seconds:
            self._send("WATCHDOG=1")
            await asyncio.sleep(self.watchdog_seconds / _PINGS_PER_PERIOD)

    def _send(self, message: str) -> None:
        if not self.address:
            return
        address = "\0" + self.address[1:] if self.address.startswith("@") else self.address
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.settimeout(1)
            line.sendto(message.encode(errors="replace"), address)


class _JournalFormatter(logging.Formatter):
    """The journal has its own times, and reads a priority from the start of each line."""

    def format(self, record: logging.LogRecord) -> str:
        priority = next((priority for level, priority in _PRIORITIES if record.levelno >= level), 7)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def start_logging() -> None:
    handler = logging.StreamHandler()
    if _errors_go_to_the_journal():
        handler.setFormatter(_JournalFormatter())
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )


def _errors_go_to_the_journal() -> bool:
    """The variable alone is not enough: a shell that some service started inherits it."""
    try:
        stream = os.fstat(2)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
