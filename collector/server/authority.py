"""The collector's own CA, and the certificates that it issues."""

import datetime
from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from collector.store.location import CA_FILE
from rackproof.channel import CA_NAME, SERVER_NAME
from rackproof.state import StateError, write_state

# A node whose clock was reset must still connect, if only so that someone can see that it was.
_VALID_FROM = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)
_CA_LASTS = datetime.timedelta(days=20 * 365)
LASTS = datetime.timedelta(days=365)
_LONGEST_NOTICE = datetime.timedelta(days=14)


@dataclass(frozen=True)
class Certificate:
    """With its key, ready to be served. All in PEM."""

    chain: str
    key: str = field(repr=False)
    ca: str
    """What a client must trust."""
    begins: datetime.datetime
    expires: datetime.datetime

    def is_overdue(self, now: datetime.datetime) -> bool:
        """Tools renew with a third of the time left, and some certificates last only a day."""
        return self.expires - now < min(_LONGEST_NOTICE, (self.expires - self.begins) / 4)


class Authority:
    def __init__(self, state: Path, now: datetime.datetime) -> None:
        """It is made once, in the state folder. Raises `StateError`."""
        path = state / CA_FILE
        if not path.exists():
            key = ec.generate_private_key(ec.SECP256R1())
            builder = _builder(CA_NAME, _name(CA_NAME), key, now + _CA_LASTS)
            builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
            write_state(path, key_pem(key) + _pem(builder.sign(key, hashes.SHA256())))
        try:
            self._certificate = x509.load_pem_x509_certificate(path.read_bytes())
            saved = serialization.load_pem_private_key(path.read_bytes(), None)
        except (OSError, ValueError):
            saved = None
        if not isinstance(saved, ec.EllipticCurvePrivateKey):
            raise StateError(
                f"cannot read the CA in {path}. Restore it: with a new one, every node must join again."
            )
        self._key = saved

    def issue(self, now: datetime.datetime) -> Certificate:
        """Each has a new key, which is never on disk."""
        key = ec.generate_private_key(ec.SECP256R1())
        signed = (
            _builder(SERVER_NAME, self._certificate.subject, key, now + LASTS)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .sign(self._key, hashes.SHA256())
        )
        return Certificate(_pem(signed), key_pem(key), _pem(self._certificate), _VALID_FROM, now + LASTS)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: str, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, until: datetime.datetime
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer, _name(subject), key.public_key(), x509.random_serial_number(), _VALID_FROM, until
    )


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def key_pem(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
