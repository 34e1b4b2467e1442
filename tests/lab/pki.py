"""A site's own CA: a root, an intermediate and servers' certificates."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

PEM = serialization.Encoding.PEM


class Issued:
    def __init__(self, name, issuer=None, *, ca=False, days=90, key=None):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        issuer, now = issuer or self, datetime.datetime.now(datetime.UTC)
        times = now - datetime.timedelta(days=400), now + datetime.timedelta(days=days)
        builder = x509.CertificateBuilder(
            issuer.name, self.name, self.key.public_key(), x509.random_serial_number(), *times
        ).add_extension(x509.BasicConstraints(ca=ca, path_length=None), True)
        if not ca:
            builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
        self.certificate = builder.sign(issuer.key, hashes.SHA256())
        self.pem = self.certificate.public_bytes(PEM).decode()

    def key_pem(self, passphrase=None):
        lock = serialization.BestAvailableEncryption(passphrase) if passphrase else None
        form = serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(PEM, form, lock or serialization.NoEncryption()).decode()


class Pki:
    def __init__(self, folder, name="Site"):
        self.root = Issued(f"{name} Root", ca=True)
        self.intermediate = Issued(f"{name} Servers", self.root, ca=True)
        self.certificate, self.key, self.ca = (folder / name for name in ("chain.pem", "key.pem", "root.pem"))
        self.ca.write_text(self.root.pem)
        self.options = ["--tls-certificate", self.certificate, "--tls-key", self.key, "--tls-ca", self.ca]

    def issue(self, host="localhost", **options):
        issued = Issued(host, self.intermediate, **options)
        self.certificate.write_text(issued.pem + self.intermediate.pem)
        self.key.write_text(issued.key_pem())
        return issued
