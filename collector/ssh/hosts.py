"""Lists of hosts: a range, a hostfile or a CVS cluster file."""

import dataclasses
import getpass
import ipaddress
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from collector import ranges
from workloads.logs.decoding import decode

_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_USER = re.compile(r"\w[\w.@\\-]*")
_WORD = re.compile(r"(?:\[[^][]*]|[^\s,])+")
_GROUP_HEADING = re.compile(r"\[[A-Za-z_][\w-]*(?P<kind>:vars|:children)?]")
_SETTINGS = {"user": "user", "port": "port", "ansible_user": "user", "ansible_port": "port"}
_SETTINGS |= {"ansible_host": "address"}
# MPI writes host:SLOTS and pssh writes host:PORT.
_MOST_SLOTS = 1024
_LARGEST_FILE = 16 << 20
# PBS lists a host once for each of its cores.
_MOST_MENTIONS = 10 * ranges.MOST_NODES


@dataclasses.dataclass(frozen=True)
class Host:
    """What is left out comes from the SSH configuration."""

    name: str
    address: str | None = None
    user: str | None = None
    port: int | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        # These reach known_hosts, and the shell that runs a ProxyCommand.
        for name in (self.name, self.address):
            if name is not None and not (_NAME.fullmatch(name) or _is_address(name)):
                raise ValueError(f"{name[:80]!r} is not a host name: use letters, digits, '.', '-' and '_'")
        if self.user is not None and not _USER.fullmatch(self.user):
            raise ValueError(f"{self.user[:80]!r} is not a user name")
        if self.port is not None and not 0 < self.port < 65536:
            raise ValueError(f"{self.port} is not a port: they go from 1 to 65535")


def read_hosts(source: str | Path) -> list[Host]:
    """Each host once, in the order given. `-` is standard input. Raises ValueError."""
    if isinstance(source, str) and source != "-" and not _is_file(source):
        hosts = _distinct(_line(source))
        if not hosts:
            raise ValueError(f"{source!r} names no host. Give a range such as gpu[001-128], or a hostfile.")
        return hosts
    name = "standard input" if source == "-" else str(source)
    text = _read(source)
    text = re.sub(r"(?m)^[ \t]*(#|//|;|```)[^\r\n]*", "", text)  # Comments, which people add to JSON too.
    hosts = _distinct(_cluster(text, name) if text.lstrip().startswith("{") else _hostfile(text, name))
    if not hosts:
        raise ValueError(f"{name} names no host. Write one on each line.")
    return hosts


def read_jumps(chain: str) -> tuple[Host, ...]:
    """The hops of `[user@]host[:port],…`, as for ProxyJump. Raises ValueError."""
    hops = []
    for hop in chain.split(","):
        user, _, place = hop.strip().removeprefix("ssh://").rpartition("@")
        ported = None if _is_address(place) else re.fullmatch(r"(.+):(\d{1,9})", place)
        name, port = (ported[1], int(ported[2])) if ported else (place, None)
        hops.append(Host(name.removeprefix("[").removesuffix("]"), user=user or None, port=port))
    return tuple(hops)


def home_expanded(path: str | Path) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user. `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return re.fullmatch(r"[\w.:%-]+", text, re.ASCII) is not None  # A zone may be any text at all.


def _is_file(text: str) -> bool:
    has_folder = "/" in re.sub(r"\[[\d,/-]*]", "", text)  # Not the step of gpu[1-9/2].
    if has_folder or text.endswith((".txt", ".json", ".ini", "hostfile")):
        return True
    try:
        return Path(text).is_file()
    except OSError:  # A long list of names.
        return False


def _read(source: str | Path) -> str:
    try:
        if source == "-":
            content = sys.stdin.buffer.read(_LARGEST_FILE + 1)
        else:
            with home_expanded(source).open("rb") as file:
                content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ValueError(f"cannot read the hostfile {source}: {error.strerror}") from None
    if len(content) > _LARGEST_FILE:
        raise ValueError(f"{source} is too large to be a list of hosts")
    return decode(content).translate({0xA0: " ", 0x200B: None, 0xFEFF: None}).rstrip("\x1a\0")


def _hostfile(text: str, name: str) -> Iterator[Host]:
    lists_hosts = True
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].strip()
        if heading := _GROUP_HEADING.fullmatch(line):
            lists_hosts = not heading["kind"]
        elif lists_hosts:
            try:
                yield from _paired(list(_line(line)), line)
            except ValueError as error:
                raise ValueError(f"{name}:{number}: {error}") from None


def _paired(hosts: list[Host], line: str) -> list[Host]:
    """An address beside a name and its aliases, as in /etc/hosts, is one host."""
    addresses = [host.name for host in hosts if _is_address(host.name)]
    named = [host for host in hosts if host.name not in addresses]
    if len(addresses) == 1 and named and not re.search(r"[,\[]", line):
        return [dataclasses.replace(named[0], address=addresses[0])]
    return hosts


def _line(line: str) -> Iterator[Host]:
    entries: list[str] = []
    settings: dict[str, str] = {}
    for word in _WORD.findall(re.sub(" ?= ?", "=", " ".join(line.split()))):
        key, is_setting, value = word.partition("=")
        if entries and word.isdecimal() and not entries[0].isdecimal():
            break  # Grid Engine follows a host with its slots, queue and processors.
        if not (entries and is_setting):
            entries.append(word[1:-1] if re.fullmatch(r"\".+\"|'.+'", word) else word)
        elif key.lower() in _SETTINGS:
            settings[_SETTINGS[key.lower()]] = value
    if not re.fullmatch(r"\d{1,9}", settings.get("port", "22")):
        raise ValueError(f"{settings['port'][:80]!r} is not a port")
    return _bounded(host for entry in entries for host in _entry(entry, settings))


def _entry(word: str, settings: dict[str, str]) -> list[Host]:
    user, _, place = word.rpartition("@")
    port = int(settings["port"]) if "port" in settings else None
    if _is_address(place):
        names = [place]
    elif (bracketed := re.fullmatch(r"\[(.+)](?::(\d{1,9}))?", place)) and _is_address(bracketed[1]):
        names, port = [bracketed[1]], int(bracketed[2]) if bracketed[2] else port
    else:
        if counted := re.fullmatch(r"([^:]+):(\d{1,9})(?::[a-z].*)?", place):
            place = counted[1]
            port = int(counted[2]) if int(counted[2]) > _MOST_SLOTS else port
        names = ranges.expand(place) if "[" in place or "!" in place else [place]
    return [Host(name, settings.get("address"), user or settings.get("user"), port) for name in names]


def _cluster(text: str, name: str) -> list[Host]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{name}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise ValueError(f"{name}: it is nested too deeply, or has a number that is too long") from None
    nodes = document.get("node_dict")
    if not isinstance(nodes, dict):
        raise ValueError(f"{name}: a cluster file needs `node_dict`, an object keyed by host")

    def setting(key: str) -> str | None:
        value = document.get(key)
        if value is not None and not isinstance(value, str):
            raise ValueError(f"`{key}` must be a string")
        return value.strip().replace("{user-id}", getpass.getuser()) if value else None

    try:
        user, key = setting("username"), setting("priv_key_file")
        return [Host(node.strip(), user=user, key=home_expanded(key) if key else None) for node in nodes]
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _bounded(hosts: Iterable[Host]) -> Iterator[Host]:
    names = set()
    for count, host in enumerate(hosts, 1):
        names.add(host.name)
        if len(names) > ranges.MOST_NODES or count > _MOST_MENTIONS:
            raise ValueError(f"more than {ranges.MOST_NODES:,} hosts are listed. Check the ranges.")
        yield host


def _distinct(hosts: Iterable[Host]) -> list[Host]:
    found: dict[str, Host] = {}
    for host in _bounded(hosts):
        earlier = found.setdefault(host.name, host)
        if host in (earlier, Host(host.name)):
            continue
        if earlier != Host(host.name):
            raise ValueError(
                f"{host.name} is listed twice, with a different address, user or port. Keep one."
            )
        found[host.name] = host
    return list(found.values())
