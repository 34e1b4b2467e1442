"""`operator.yaml`: where the collector is, the CA to trust, and who is calling."""

from dataclasses import dataclass, field
from pathlib import Path

from collector.plans.document import PlanError, parse
from rackproof.saved import content_of

FILE_NAME = "operator.yaml"
_KEYS = ("address", "secret", "ca_certificate")


class ConfigError(Exception):
    """The message names the file and the fault."""


@dataclass(frozen=True)
class ClientConfig:
    address: str
    secret: str = field(repr=False)
    ca_certificate: str

    def to_yaml(self) -> str:
        certificate = "".join(f"  {line}\n" for line in self.ca_certificate.splitlines())
        return f'address: "{self.address}"\nsecret: "{self.secret}"\nca_certificate: |\n{certificate}'

    @classmethod
    def read(cls, path: Path) -> "ClientConfig":
        try:
            document = parse(str(path), content_of(path))
            keys = document.entries(_KEYS)
            if missing := [key for key in _KEYS if key not in keys or not keys[key].text().strip()]:
                raise document.error(f"needs `{missing[0]}`")
            address, secret, certificate = (keys[key].text().strip() for key in _KEYS)
            if not (secret.isascii() and secret.isprintable()):
                raise keys["secret"].error("has characters that no secret has")
            if not certificate.endswith("-----END CERTIFICATE-----"):
                raise keys["ca_certificate"].error("is not a whole PEM certificate")
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        except PlanError as error:
            raise ConfigError(str(error)) from None
        return cls(address, secret, certificate + "\n")
