"""Files of certificates, as a CA's web page or tools give them."""

import base64
import re
import ssl
from pathlib import Path

from rackproof.saved import decode

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
_DER_START = b"\x30\x82"


def read_certificates(path: Path | str) -> list[str]:
    """Each in clean PEM, from PEM with anything around it, or from DER. Raises ValueError."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    text = decode(content)
    bodies = _PEM.findall(text)
    if not bodies and not content.startswith(_DER_START):
        raise ValueError(f"{path} holds no whole certificate. Give one in PEM or DER.")
    try:
        if len(bodies) != text.count("-----BEGIN CERTIFICATE-----"):
            raise ValueError
        encoded = [base64.b64decode(body) for body in bodies] or [content]
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(encoded))
    except (ValueError, ssl.SSLError):
        raise ValueError(f"{path} has a certificate that is damaged or cut short") from None
    return [ssl.DER_cert_to_PEM_cert(certificate) for certificate in encoded]
