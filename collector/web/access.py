"""Who may read the pages."""

import base64
import ipaddress
import re
import time
from http import HTTPStatus

from collector.server.auth import READERS
from collector.store.credentials import CredentialStore
from collector.web.visit import Refusal

PROXY_HOST = "rackproof-proxy.invalid"
"""The `Host` by which a proxy says that it has not checked its visitor.

Not a header of its own, which a collector that does not know it would ignore: this, it refuses.
"""

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Rackproof: any user name, and a viewer secret"'}
_HOW = (
    "Run `collector token create --role viewer`, and give the secret that it prints as the password, "
    "with any user name."
)


def is_proxied(header: str | None) -> bool:
    return header is not None and _host_name(header) == PROXY_HOST


def check_host(header: str | None, own_name: str) -> None:
    """Any web site can point its own name at loopback, and so have a local browser read us for it."""
    if header is None:  # No browser leaves it out.
        return
    name = _host_name(header)
    if name not in ("localhost", own_name.lower()) and not _is_loopback(name):
        raise Refusal(
            HTTPStatus.FORBIDDEN,
            f"This collector listens on loopback, so it does not answer for the host {name[:100]}. "
            f"Use localhost. A reverse proxy sends the header `Host: {PROXY_HOST}`, "
            "or `Host: localhost` if it checks who is asking.",
        )


def _host_name(header: str) -> str:
    return re.sub(r":\d*$", "", header.lower()).removeprefix("[").removesuffix("]")


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def check_credential(header: str | None, credentials: CredentialStore) -> None:
    """Every refusal is a 401, since only that makes a browser forget a password and ask again."""
    if header is None:
        why = "This page needs a credential."
    elif (credential := credentials.find(_secret(header))) is None:
        why = "The credential is not one of this collector's."
    elif credential.role not in READERS:
        why = f"This needs the role viewer or operator, and the credential has the role {credential.role}."
    elif refusal := credential.refusal(time.time()):
        why = refusal.capitalize()
    else:
        return
    raise Refusal(HTTPStatus.UNAUTHORIZED, f"{why} {_HOW}", _CHALLENGE)


def _secret(header: str) -> str:
    scheme, _, value = header.strip().partition(" ")
    if not value.isascii():
        return ""
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode(errors="replace").rpartition(":")[2].strip()
        except ValueError:
            return ""
    return value.strip() if scheme.lower() == "bearer" else ""
