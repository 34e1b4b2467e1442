"""The node's credential: made here, saved, and only then enrolled, so that a retry is always safe."""

import contextlib
import dataclasses
import hashlib
import json
import secrets
import socket
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from rackproof.channel import options_for, trusting
from rackproof.join_token import JoinToken
from rackproof.names import check_node_name
from rackproof.saved import decode
from rackproof.state import StateError, write_private

_FILE = "credential.json"
_TOKEN_FILE = "join-token"


@dataclass(frozen=True)
class Identity:
    name: str
    address: str
    ca_certificate: str
    secret: str = field(repr=False)
    enrolled_with: str = ""
    """The hash of the join token that the collector accepted; empty until it has."""
    trusted_instead: str = ""
    """The certificates of `--ca`. They are not saved, so that a wrong file can be taken back."""

    def save(self, state: Path) -> None:
        saved = dataclasses.asdict(self)
        del saved["trusted_instead"]
        try:
            write_private(state / _FILE, json.dumps(saved, indent=2) + "\n")
        except OSError as error:
            raise StateError(f"cannot save the credential in {state}: {error.strerror}") from None

    def dial(self) -> grpc.aio.Channel:
        ca = self.trusted_instead or self.ca_certificate
        return grpc.aio.secure_channel(self.address, trusting(ca), options_for(ca))

    def enrolled(self, token: JoinToken) -> "Identity":
        return dataclasses.replace(self, enrolled_with=_hash(token))

    def renewed(self, token: JoinToken | None) -> "Identity | None":
        """A new secret to replace a revoked one.

        Only for a new token: the one left in a unit file must not undo a revocation.
        """
        if token is None or self.enrolled_with in ("", _hash(token)):
            return None
        return dataclasses.replace(self, secret=secrets.token_urlsafe(32), enrolled_with="")


def _hash(token: JoinToken) -> str:
    return hashlib.sha256(token.secret.encode()).hexdigest()


def left_token(state: Path) -> JoinToken | None:
    """The token that an installer has put in the state folder, where no other user can see it."""
    path = state / _TOKEN_FILE
    try:
        return JoinToken.decode(decode(path.read_bytes()))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StateError(f"cannot read {path}: {error.strerror}. Give it to the agent's user.") from None
    except ValueError as error:
        raise StateError(f"{path}: {error}") from None


def discard_left_token(state: Path, used: JoinToken | None) -> None:
    """Not one that has been put there since, for the next start."""
    with contextlib.suppress(OSError, StateError):
        if used and left_token(state) == used:
            (state / _TOKEN_FILE).unlink()


def establish(
    state: Path, name: str | None, token: JoinToken | None, address: str | None = None, ca: str = ""
) -> Identity:
    """Load the saved identity, or make one for `token`."""
    saved = _load(state / _FILE)
    if saved and token and not _holds(saved.ca_certificate + ca, token.ca_certificate):
        if saved.enrolled_with:
            raise StateError(f"{state} belongs to another collector than this token's. Use a new --state.")
        saved = None
    if saved and name and name != saved.name:
        if saved.enrolled_with:
            raise StateError(
                f"{state} belongs to the node {saved.name}. Leave out --name, or use a new --state."
            )
        saved = None
    if saved:
        is_new_token = token is not None and _hash(token) != saved.enrolled_with
        address = address or (token.address if token and is_new_token else saved.address)
        identity = dataclasses.replace(saved, address=address)
    elif token:
        name = check_node_name(name or socket.gethostname().partition(".")[0])
        identity = Identity(name, address or token.address, token.ca_certificate, secrets.token_urlsafe(32))
    else:
        raise StateError(
            f"this node has not joined a collector ({state} holds no credential). "
            "Run `collector token create`, and pass the token with --join."
        )
    if identity != saved:
        identity.save(state)
    return dataclasses.replace(identity, trusted_instead=ca)


def _holds(certificates: str, certificate: str) -> bool:
    return "".join(certificate.split()) in "".join(certificates.split())


def _load(path: Path) -> Identity | None:
    try:
        return Identity(**json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError) as error:
        raise StateError(f"cannot read the credential {path}: {error}") from None
