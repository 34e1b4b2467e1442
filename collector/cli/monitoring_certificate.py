"""A self-signed stand-in: nginx cannot start without a certificate, and ACME gives none until it has."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from collector.cli.generated_folder import Fate
from collector.cli.monitoring_nginx import is_address
from rackproof.state import write_private

CHAIN, KEY = "fullchain.pem", "privkey.pem"

_SUBJECT = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Rackproof stand-in")])
_DAY = datetime.timedelta(days=1)


def provide(folder: Path, domain: str) -> Fate:
    """Only a stand-in is ever replaced. Anything else is `KEPT`, or `OUTDATED` if half of it is missing."""
    chain, key = folder / CHAIN, folder / KEY
    name = x509.IPAddress(ipaddress.ip_address(domain)) if is_address(domain) else x509.DNSName(domain)
    now = datetime.datetime.now(datetime.UTC)
    try:
        present = [path for path in (chain, key) if path.is_symlink() or path.exists()]
        old = _stand_in(chain, key) if present else None
    except PermissionError:  # Root has put them there.
        return Fate.KEPT
    if present and not old:
        return Fate.KEPT if len(present) == 2 else Fate.OUTDATED
    if old and key in present and old.not_valid_after_utc > now + 30 * _DAY and name in _names(old):
        return Fate.UNCHANGED
    folder.mkdir(mode=0o700, exist_ok=True)
    secret = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        x509.CertificateBuilder(
            _SUBJECT, _SUBJECT, secret.public_key(), x509.random_serial_number(), now - _DAY, now + 800 * _DAY
        )
        .add_extension(x509.SubjectAlternativeName([name]), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(secret, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    # In this order, what a crash leaves is still known for ours.
    key.unlink(missing_ok=True)
    write_private(chain, certificate.public_bytes(pem).decode())
    write_private(
        key,
        secret.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    )
    return Fate.UPDATED if old else Fate.CREATED


def _stand_in(chain: Path, key: Path) -> x509.Certificate | None:
    """None too if the key is another's, as while a site waits for its CA to sign."""
    try:
        found = x509.load_pem_x509_certificate(chain.read_bytes())
        if found.subject != _SUBJECT:
            return None
        secret = serialization.load_pem_private_key(key.read_bytes(), None) if key.exists() else None
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return found if secret is None or secret.public_key() == found.public_key() else None


def _names(certificate: x509.Certificate) -> x509.SubjectAlternativeName:
    return certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
