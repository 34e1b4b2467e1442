"""What to do to a host, decided from what is there. Nothing here has an effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from collector import wording
from collector.rollout.bundle import Bundle
from collector.rollout.facts import ACCOUNT, Facts, Problem
from collector.rollout.fleet import Member
from collector.rollout.pythons import agent_python, check_ranks_python, torch_python
from collector.rollout.settings import Changes
from rackproof.join_token import JoinToken
from rackproof.names import check_node_name, split_address
from rackproof.runtimes import NO_IMAGE

GPU_GROUPS = ("render", "video")
DEFAULT_STATE = "/var/lib/rackproof/agent"
_COMMAND = "/usr/local/bin/rackproof-agent"
_COMMAND_TARGET = "/opt/rackproof/current/bin/rackproof-agent"
_OLDEST_SYSTEMD = 239
# A release unpacks to between three and four times its archive.
_ROOM_PER_BYTE = 5


@dataclass(frozen=True)
class Wish:
    """What the operator asked for. An empty field leaves the node as it is."""

    unit: bytes
    python: str = ""
    image: str = ""
    collector: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    """An empty value removes the label."""
    groups: Sequence[str] = ()
    packages: Sequence[str] = ()
    use_hostnames: bool = False
    rejoin: bool = False
    restart: bool = False
    doctor: bool = False


@dataclass(frozen=True)
class Plan:
    release: Bundle
    interpreter: str
    """For the release's `python` link; empty if it carries its own."""
    unit: bytes
    settings: bytes
    groups: Sequence[str]
    subids: bool
    """Without subordinate ids, rootless Podman cannot unpack an image that has several users' files."""
    upload: bool
    join: bool
    revoke_first: bool
    restart: bool
    steps: Sequence[str]
    """In words. With none, the host is left alone."""
    warnings: Sequence[str]


def named_after(host: str) -> str:
    """A host's short name; nothing for an address."""
    short = host.partition(".")[0]
    return "" if short.isdecimal() or ":" in host else short


def node_name(wish: Wish, host: str, facts: Facts) -> str:
    configured = facts.settings.values.get("name")
    joined = facts.credential.name if facts.credential else ""
    listed = "" if wish.use_hostnames else named_after(host)
    if joined and configured and configured != joined and not wish.rejoin:
        raise Problem("its agent.yaml has another `name` than it joined with. --rejoin renames the node.")
    try:
        return check_node_name(configured or joined or listed or facts.hostname)
    except ValueError as error:
        raise Problem(f"{error}. Set `name` in its agent.yaml.") from None


def state_folder(facts: Facts) -> str:
    folder = facts.settings.values.get("state", DEFAULT_STATE)
    if not folder.startswith("/"):
        raise Problem("`state` in its agent.yaml must be an absolute path.")
    return folder.rstrip("/") or "/"


def collector_address(wish: Wish, facts: Facts, ours: JoinToken) -> str:
    """The one that its agent will dial."""
    remembered = facts.credential.address if facts.credential and not wish.rejoin else ""
    address = wish.collector or facts.settings.values.get("collector") or remembered or ours.address
    try:
        split_address(address)
    except ValueError as error:
        raise Problem(f"the collector's address on it is unusable: {error}. Give --collector.") from None
    return address


def check_host(wish: Wish, facts: Facts, address: str) -> None:
    if not facts.systemd:
        raise Problem("it does not run systemd. Start `rackproof-agent run` there by other means.")
    if facts.systemd < _OLDEST_SYSTEMD:
        raise Problem(f"it has systemd {facts.systemd}, and deploy needs {_OLDEST_SYSTEMD} or newer.")
    if facts.lacks:
        raise Problem(f"it lacks {wording.listed(facts.lacks)}, which deploy needs.")
    if not facts.glibc:
        raise Problem("its C library is not glibc, which bundles need.")
    if facts.unit_state.startswith("masked"):
        raise Problem("rackproof-agent.service is masked. Unmask it, or leave this host out.")
    if facts.command_link and not facts.command_link.startswith("/opt/rackproof/"):
        raise Problem(f"{_COMMAND} was not installed by deploy. Remove it; the node keeps its credential.")
    if facts.missing_packages and not facts.manager:
        raise Problem("--packages needs apt, dnf or zypper, and it has none of them.")
    if absent := [group for group in wish.groups if group not in facts.groups]:
        raise Problem(f"it has no group {absent[0]}.")
    if facts.unreachable:
        raise Problem(
            f"it cannot reach the collector at {address} ({facts.unreachable}). "
            "Open that port, or give another address with --collector."
        )


def make(
    wish: Wish, name: str, facts: Facts, member: Member | None, release: Bundle, ours: JoinToken
) -> Plan:
    """Raises `Problem`."""
    join = _must_join(wish, facts, member, ours)
    upload = release.id not in facts.releases
    if upload and facts.free_bytes < (room := _ROOM_PER_BYTE * release.path.stat().st_size):
        raise Problem(f"it needs {room / 2**20:.0f} MiB free in /opt.")
    interpreter = "" if release.carries_interpreter else agent_python(facts, release.python).path
    wanted = _settings(wish, facts) | ({"name": name} if join else {})
    changes = facts.settings.changed(wanted)
    try:
        settings = facts.settings.edited(changes)
    except ValueError as error:
        raise Problem(str(error)) from None
    groups = [group for group in facts.groups if group not in facts.member_of]
    subids = facts.lacks_subids and "podman" in _engines(facts)
    is_switched = facts.current != release.id
    is_relinked = facts.command_link != _COMMAND_TARGET or interpreter not in ("", facts.interpreter)
    disruptive = {
        f"create the user {ACCOUNT}": not facts.member_of,
        f"add {ACCOUNT} to {wording.listed(groups)}": groups,
        f"give {ACCOUNT} subordinate ids": subids,
        f"replace {facts.current} by {release.id}" if facts.current else f"install {release.id}": is_switched,
        "mend its links": is_relinked and not is_switched,
        "write the unit": facts.unit != wish.unit,
        **{_describe(key, value): True for key, value in changes.items() if key != "name"},
        "revoke its old credential": join and member,
        "join": join,
        "finish an interrupted deploy": facts.is_unfinished,
    }
    is_up = facts.is_connected and member and member.is_connected
    is_stale = is_up and member and not member.version.endswith(release.id)
    restart = bool(any(disruptive.values()) or not is_up or is_stale or upload or wish.restart)
    steps = {
        f"install {wording.listed(facts.missing_packages)}": facts.missing_packages,
        **disruptive,
        "enable the unit": facts.unit_state != "enabled",
        "restart the agent" if is_up else "start the agent": restart,
    }
    return Plan(
        release=release,
        interpreter=interpreter,
        unit=wish.unit,
        settings=settings,
        groups=groups,
        subids=subids,
        upload=upload,
        join=join,
        revoke_first=join and member is not None,
        restart=restart,
        steps=[step for step, due in steps.items() if due] or (["run doctor"] if wish.doctor else []),
        warnings=_warnings(wish, {**facts.settings.values, **wanted}, facts),
    )


def _must_join(wish: Wish, facts: Facts, member: Member | None, ours: JoinToken) -> bool:
    credential, is_online = facts.credential, member is not None and member.is_connected
    if credential and is_online and facts.is_connected:
        return False
    if credential is None or wish.rejoin:
        if is_online:
            raise Problem("another agent is connected under its name. Stop that one, or set another `name`.")
        return True
    is_foreign = credential.ca_certificate.split() != ours.ca_certificate.split()
    if is_foreign and (member is None or facts.is_connected):
        raise Problem("it belongs to another collector. --rejoin moves it to this one.")
    if member is None:
        raise Problem("its credential was revoked. --rejoin admits it again.")
    return False


def _settings(wish: Wish, facts: Facts) -> dict[str, str | Mapping[str, str] | None]:
    before = facts.settings.values
    had_image = before.get("image", NO_IMAGE) != NO_IMAGE
    has_image = wish.image != NO_IMAGE if wish.image else had_image
    # `python` is a path in the image if there is one, so it does not survive a move in or out.
    python = wish.python or (before.get("python", "") if has_image == had_image else "")
    if python and not has_image:
        check_ranks_python(python, facts)
    if not python and not has_image and (found := torch_python(facts)):
        python = found.path
    wanted: dict[str, str | Mapping[str, str] | None] = {"python": python or None}
    if wish.image:
        wanted["image"] = wish.image if has_image else None
    if wish.collector:
        wanted["collector"] = wish.collector
    if wish.labels:
        labels = {**facts.settings.labels, **wish.labels}
        wanted["label"] = {key: value for key, value in labels.items() if value or key not in wish.labels}
    return wanted


def _engines(facts: Facts) -> list[str]:
    """Including those that --packages is about to install."""
    return [*facts.engines, *(name for name in ("podman", "apptainer") if name in facts.missing_packages)]


def _warnings(wish: Wish, settings: Mapping[str, object], facts: Facts) -> list[str]:
    engines = _engines(facts)
    if (settings.get("image") or NO_IMAGE) != NO_IMAGE:
        if not engines:
            raise Problem("its ranks are to run in an image, and it has no Podman, Docker or Apptainer.")
        if wish.image and engines == ["docker"] and "docker" not in (*facts.groups, *facts.member_of):
            return ["Docker needs --group docker, which makes the agent in effect root on its node."]
    elif not settings.get("python"):
        barred = f" The user {ACCOUNT} cannot run {wording.listed(facts.barred)}." if facts.barred else ""
        fix = "--python or --image" if engines else "--python"
        return [f"no PyTorch was found.{barred} Workloads that use it need {fix}, or a plan's `runtime`."]
    return []


def _describe(key: str, value: Changes | str | None) -> str:
    if isinstance(value, Mapping):
        value = " ".join(f"{name}={text}" for name, text in value.items())
    return f"set {key} to {value}" if value else f"unset {key}"
