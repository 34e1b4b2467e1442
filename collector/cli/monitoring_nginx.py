"""The optional nginx in front of Grafana and the fleet page: its files, and the commands that start it."""

import enum
import ipaddress
import re
import shlex
import socket
import stat
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

CONFIG = "nginx/rackproof.conf"
OVERRIDE = "compose.nginx.yaml"
TLS = "nginx/tls"
_HOOK = "nginx/install-certificate.sh"
_WEBROOT = "nginx/acme"

# What the shipped files say.
_DOMAIN = "rackproof.example"
_TARGET = "127.0.0.1:7480"
_MOUNT = "/etc/nginx/conf.d"
_SERVICE = "\n  nginx:\n"

_LABEL = re.compile(r"(?!-)[a-z0-9-]{1,63}(?<!-)")
# A longer one overflows nginx's table of names, whose size only the site's own nginx.conf may set.
_LONGEST_EXACT_NAME = 46


class Runner(enum.StrEnum):
    COMPOSE = enum.auto()
    HOST = enum.auto()


@dataclass(frozen=True)
class Proxy:
    folder: Path
    domain: str
    runner: Runner

    def __post_init__(self) -> None:
        if self.runner is Runner.HOST and ("$" in str(self.folder) or not str(self.folder).isprintable()):
            raise ValueError("--out: nginx cannot name a path with $ or a control character. Choose another.")

    def render(self, target: str) -> dict[str, str]:
        """By their paths in the folder."""
        override = _read("compose.nginx.yaml").replace(_DOMAIN, self.domain)
        return {
            OVERRIDE: override if self.runner is Runner.COMPOSE else override.partition(_SERVICE)[0],
            CONFIG: self._config(target),
            _HOOK: _read("install-certificate.sh"),
            f"{_WEBROOT}/README": "An ACME client's web root. Only .well-known/acme-challenge/ is served.\n",
        }

    def host_commands(self) -> list[str]:
        if self.runner is not Runner.HOST:
            return []
        link = ["sudo", "ln", "-sf", str(self.folder / CONFIG), f"{_MOUNT}/"]
        return [shlex.join(link), "sudo nginx -t && sudo systemctl reload-or-restart nginx"]

    def certbot_command(self) -> str:
        if self.runner is Runner.HOST:
            reload = ["systemctl", "reload", "nginx"]
        else:
            both = ["-f", str(self.folder / "compose.yaml"), "-f", str(self.folder / OVERRIDE)]
            reload = ["docker", "compose", *both, "exec", "-T", "nginx", "nginx", "-s", "reload"]
        hook = shlex.join(["sh", str(self.folder / _HOOK), *reload])
        options = ["--webroot", "-w", str(self.folder / _WEBROOT), "-d", self.domain, "--deploy-hook", hook]
        return shlex.join(["sudo", "certbot", "certonly", *options])

    def closed_folder(self) -> Path | None:
        """One that keeps nginx's workers, which are not root, from the challenges."""
        webroot = (self.folder / _WEBROOT).resolve()
        way = reversed(webroot.parents) if self.runner is Runner.HOST else ()
        return next((folder for folder in way if not folder.stat().st_mode & stat.S_IXOTH), None)

    def _config(self, target: str) -> str:
        is_long = len(self.domain) > _LONGEST_EXACT_NAME
        pattern = "~^" + self.domain.replace(".", r"\.") + "$"
        changes = {
            f"server_name {_DOMAIN}": f"server_name {pattern if is_long else self.domain}",
            _DOMAIN: self.domain,
            _TARGET: target,
        }
        if self.runner is Runner.HOST:
            changes[_MOUNT] = re.sub(r'["\\]', r"\\\g<0>", str(self.folder / "nginx"))
        if not _has_ipv6():
            changes["listen [::]"] = "# listen [::]"
        # In one pass, so that nothing of the user's is taken for something of ours.
        return re.sub("|".join(map(re.escape, changes)), lambda old: changes[old[0]], _read("rackproof.conf"))


def check_domain(text: str) -> str:
    """As DNS spells it. Nothing that it admits needs escaping in nginx, YAML or a shell."""
    try:
        name = text.strip().removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        name = ""
    # Python's IDNA is the old one, which would turn straße into another name than browsers do.
    is_valid = len(name) <= 253 and all(map(_LABEL.fullmatch, name.split("."))) and not set(text) & set("ßς")
    if not is_valid or (name.rpartition(".")[2].isdigit() and not is_address(name)):
        raise ValueError(
            f"--domain: {text!r} is not one host's name, such as gpu.example.org. "
            "Give it as DNS has it, with no scheme, port or path."
        )
    return name


def check_runner(text: str) -> Runner:
    try:
        return Runner(text)
    except ValueError:
        raise ValueError(f"--nginx: {text!r} is neither compose nor host") from None


def is_address(name: str) -> bool:
    try:
        ipaddress.IPv4Address(name)
    except ValueError:
        return False
    return True


def _has_ipv6() -> bool:
    """On a kernel without it, nginx would refuse to start."""
    try:
        socket.socket(socket.AF_INET6).close()
    except OSError:
        return False
    return True


def _read(name: str) -> str:
    return files("deploy").joinpath("nginx", name).read_text(encoding="utf-8")
