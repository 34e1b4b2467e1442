"""One attempt to log in to one host, with each way it can fail put into words."""

import asyncio
import errno
import os
import socket
from collections.abc import Awaitable, Callable, Sequence

import asyncssh

from collector.ssh import host_keys
from collector.ssh.errors import Busy, SshError, Transient
from collector.ssh.options import Options
from collector.ssh.routes import Route

Ask = Callable[[str], Awaitable[str | None]]

_NO_NAME = "its name does not resolve. Check the spelling, DNS and --jump."
_REFUSED = "the connection was refused. Check that sshd runs, and on which port."
_NO_ROUTE = "there is no route to it. Check that it is up, and whether it needs --jump."
_HUNG_UP = "it hung up before the login. Check sshd's log, and its MaxStartups."
# What ssh would ask for. With no authority to check it, a certificate is no use.
_PLAIN_KEYS = (
    "ssh-ed25519",
    *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)),
    "rsa-sha2-512",
    "rsa-sha2-256",
)


async def log_in(
    route: Route, tunnel: asyncssh.SSHClientConnection | None, options: Options, ask: Ask | None
) -> asyncssh.SSHClientConnection:
    keys, authorities, revoked = route.known_hosts.expected(route.key_name, route.port)
    deadline = asyncio.timeout(options.connect_timeout)
    client = _Client(route, options, ask, deadline)
    try:
        async with deadline:
            return await asyncssh.connect(
                **route.arguments,
                tunnel=tunnel,
                client_factory=lambda: client,
                known_hosts=(keys, authorities, revoked),
                server_host_key_algs=() if keys or authorities else _PLAIN_KEYS,
                x509_trusted_certs=None,
                agent_forwarding=False,
                x11_forwarding=False,
                connect_timeout=None,
                login_timeout=0,
                keepalive_interval=15,
                keepalive_count_max=4,
            )
    except TimeoutError:
        raise Transient(
            f"no answer in {options.connect_timeout:g} s. Check that it is up, and whether it needs --jump."
        ) from None
    except (OSError, ValueError, asyncssh.Error) as error:
        failure = client.refusal or _explain(error, route, known=bool(keys or authorities))
        # A second try would ask the person again, and count against their account.
        raise (SshError(str(failure)) if client.asked else failure) from None


class _Client(asyncssh.SSHClient):
    def __init__(self, route: Route, options: Options, ask: Ask | None, deadline: asyncio.Timeout) -> None:
        self._route, self._options, self._ask, self._deadline = route, options, ask, deadline
        self.refusal: SshError | None = None
        self.asked = False

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        route = self._route
        try:
            route.known_hosts.admit(
                route.key_name, route.port, key, accept_new=self._options.accept_new_host_keys
            )
        except SshError as refusal:
            self.refusal = refusal
        return self.refusal is None

    def kbdint_auth_requested(self) -> str | None:
        return "" if self._ask and not self.asked else None

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        answers = []
        for prompt, _ in prompts:
            if (answer := await self._answer(f"{instructions}\n{prompt}".lstrip())) is None:
                return None
            answers.append(answer)
        return answers

    async def password_auth_requested(self) -> str | None:
        return None if self.asked else await self._answer("Password: ")

    async def _answer(self, prompt: str) -> str | None:
        if self._ask is None:
            return None
        self.asked = True
        self._deadline.reschedule(None)  # People take their time, and so does approving on a phone.
        return await self._ask(f"({self._route.user}@{self._route.name}) {prompt}")


def _explain(error: Exception, route: Route, *, known: bool) -> SshError:
    text = str(error).lower()
    match error:
        case asyncssh.HostKeyNotVerifiable() if "revoked" in text:
            return SshError(host_keys.REVOKED)
        case asyncssh.HostKeyNotVerifiable():
            return SshError("its host certificate is not trusted. Check its authority, names and dates.")
        case asyncssh.KeyExchangeFailed() if known and "host key" in text:
            return SshError(host_keys.CHANGED)
        case asyncssh.PermissionDenied():
            locked = route.locked_keys
            advice = f"Unlock {locked[0]} with ssh-add, or check" if locked else "Check"
            return SshError(f"the login as {route.user} was refused. {advice} --user and --identity.")
        case asyncssh.Error() if "too many authentication" in text:
            return SshError("it hung up after too many wrong keys. Name the right one with --identity.")
        case asyncssh.ChannelOpenError():
            return _from_jump_host(error)
        case asyncssh.ConnectionLost() | ConnectionResetError() | BrokenPipeError():
            return Transient("its ProxyCommand ended. Try it with ssh.") if route.proxied else Busy(_HUNG_UP)
        case socket.gaierror():
            return (Transient if error.errno == socket.EAI_AGAIN else SshError)(_NO_NAME)
        case OSError() if error.filename:
            return SshError(f"cannot use {error.filename}: {error.strerror}. Check the SSH configuration.")
        case OSError():
            # asyncio joins the failures of a name's several addresses into one text.
            if error.errno == errno.ECONNREFUSED or f"[errno {errno.ECONNREFUSED}]" in text:
                return Transient(_REFUSED)
            if error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH, None):
                return Transient(_NO_ROUTE)
            return Transient(f"cannot connect: {os.strerror(error.errno or 0)}.")
    cause = str(error).replace(route.address, "HOST")
    return SshError(f"the SSH handshake failed: {cause}. Try `ssh -v HOST`.")


def _from_jump_host(error: asyncssh.ChannelOpenError) -> SshError:
    reason = error.reason.lower()
    if error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
        return SshError(
            "the jump host will not forward to it. Check AllowTcpForwarding and PermitOpen there."
        )
    if "name" in reason:
        kind = Transient if "temporary" in reason else SshError
        return kind("the jump host cannot resolve its name. Check the spelling, and DNS there.")
    if "refused" in reason:
        return Transient(_REFUSED)
    return Transient(f"the jump host cannot reach it: {error.reason}. Check that it is up.")
