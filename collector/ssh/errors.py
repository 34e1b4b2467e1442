"""How reaching a host, or running a command on it, can fail."""


class SshError(Exception):
    """Says what went wrong and what to do. It never names the host, so that hosts group by cause."""


class Transient(SshError):
    """Another try may succeed."""


class Busy(Transient):
    """sshd drops connections at random while too many are logging in, so several tries are worth it."""
