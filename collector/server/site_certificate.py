"""A certificate that the site brings, checked as a client would check it before it is served."""

import contextlib
import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from collector.server.authority import Certificate, key_pem
from rackproof.certificates import read_certificates
from rackproof.saved import decode

# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_FOR_ANOTHER_HOST = (62, 64)


@dataclass(frozen=True)
class SiteFiles:
    certificate: Path
    key: Path
    ca: Path | None

    def load(self, host: str) -> Certificate:
        """For clients that dial `host`. Raises ValueError."""
        key = _read_key(self.key)
        chain = list(dict.fromkeys(read_certificates(self.certificate)))
        ours = [pem for pem in chain if _public_key(pem, self.certificate) == key.public_key()]
        if not ours:
            raise ValueError(f"{self.key} is not the key of the certificate in {self.certificate}")
        chain = [ours[0], *(pem for pem in chain if pem not in ours)]
        trusted = read_certificates(self.ca) if self.ca else [*chain, *_system_roots()]
        roots = _complete(chain, trusted)
        if not roots:
            where = self.ca or "that file or among this host's CAs"
            issuer = _parsed(chain[-1]).issuer.rfc4514_string()
            raise ValueError(
                f"the CA {issuer} of {self.certificate} is not in {where}. "
                "Put intermediate certificates after the server's, and give the root with --tls-ca."
            )
        refusal, times = "", (_parsed(chain[0]).not_valid_before_utc, _parsed(chain[0]).not_valid_after_utc)
        for root in roots:
            served = Certificate("".join(chain), key_pem(key), root, *times)
            if not (refusal := _refusal(served, host)):
                return served
        raise ValueError(f"clients would refuse {self.certificate}: {refusal}")


def _read_key(path: Path) -> rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey:
    try:
        content = path.read_bytes()
        if "-----BEGIN" in (text := decode(content)):
            lines = filter(None, map(str.strip, text.splitlines()))
            key = serialization.load_pem_private_key("\n".join(lines).encode(), None)
        else:
            key = serialization.load_der_private_key(content, None)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (TypeError, ValueError, UnsupportedAlgorithm):
        fault = "needs a passphrase" if "ENCRYPTED" in text else "holds no whole private key"
        raise ValueError(f"{path} {fault}. Give a key in PEM or DER, without a passphrase.") from None
    if isinstance(key, rsa.RSAPrivateKey):
        return key
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in ("secp256r1", "secp384r1"):
        return key
    raise ValueError(f"gRPC cannot use the kind of key in {path}. Use RSA, or ECDSA with P-256 or P-384.")


def _public_key(pem: str, path: Path) -> object:
    try:
        return _parsed(pem).public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):  # OpenSSL lets more through.
        raise ValueError(f"{path} has a certificate that is damaged, or of an unknown kind") from None


def _parsed(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def _system_roots() -> list[str]:
    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    return [ssl.DER_cert_to_PEM_cert(root) for root in roots]


def _complete(chain: list[str], trusted: list[str]) -> list[str]:
    """Adds to the chain the intermediates that it lacks, and returns the roots that it may end in."""
    roots = []
    for pem in chain:  # It grows meanwhile.
        issuer = _parsed(pem).issuer
        # Only the likely ones are parsed: a system's store has some that `cryptography` objects to.
        for other in (text for text in trusted if issuer.public_bytes() in ssl.PEM_cert_to_DER_cert(text)):
            parsed = _parsed(other)
            if parsed.subject == issuer == parsed.issuer:
                roots.append(other)
            elif parsed.subject == issuer and other not in chain:
                chain.append(other)
    return list(dict.fromkeys(roots))


def _refusal(served: Certificate, host: str) -> str:
    """Why a handshake in memory fails, if it does."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    trusting, serving = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        trusting.load_verify_locations(cadata=served.ca)
        with os.fdopen(os.memfd_create("key"), "w") as file:
            print(served.key, served.chain, sep="", file=file, flush=True)
            serving.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        client = trusting.wrap_bio(down, up, server_hostname=host)
        server = serving.wrap_bio(up, down, server_side=True)
        for side in (client, server) * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in _FOR_ANOTHER_HOST:
            return f"it is not for {host}. Give --advertise one of its names: {_names(served.chain)}"
        return error.verify_message
    except ssl.SSLError as error:
        return (error.reason or str(error)).replace("_", " ").lower()
    return ""


def _names(chain: str) -> str:
    try:
        names = _parsed(chain).extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return _parsed(chain).subject.rfc4514_string()
    return ", ".join(str(name.value) for name in names)
