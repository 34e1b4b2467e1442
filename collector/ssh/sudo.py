"""The password for sudo: asked for once, and not sent to a whole fleet if it is wrong."""

import asyncio
from collections.abc import Awaitable, Callable

from collector.ssh.errors import SshError

# Directories commonly lock an account at its third failure.
_MOST_REFUSALS = 2
_REFUSED = "sudo refused the password. Check it, and try again."


class SudoPassword:
    def __init__(self, ask: Callable[[], Awaitable[str | None]]) -> None:
        self._ask = ask
        self._turn = asyncio.Lock()
        self._password: str | None = None
        self._asked = self._proven = False
        self._refusals = 0

    async def offer(self, attempt: Callable[[str], Awaitable[bool]]) -> None:
        """Until the password has worked somewhere, one host at a time tries it."""
        async with self._turn:
            if not self._asked:
                self._asked = True
                self._password = await self._ask()
            if self._password is None:
                raise SshError(
                    "sudo needs a password. Run this in a terminal, pass --sudo-password-file, "
                    "or allow NOPASSWD."
                )
            if not self._proven:
                if self._refusals < _MOST_REFUSALS:
                    self._proven = await attempt(self._password)
                if self._proven:
                    return
                self._refusals += 1
                raise SshError(_REFUSED)
        if not await attempt(self._password):
            raise SshError(_REFUSED)
