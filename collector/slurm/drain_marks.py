"""Drains as Slurm holds them. The form of its reason marks a drain as Rackproof's."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from collector.slurm.commands import slurm
from collector.verdicts.recovery import OpenFinding

_LONGEST_TEXT = 200
_IN_ASCII = str.maketrans({"×": "x", "−": "-", "–": "-", "µ": "u", "→": "->"})
# deploy/slurm/rackproof-health-check knows this form too. Slurm itself adds to the reason of a node that is
# switched off or rebooted, as any is for a repair. Whoever adds anything else has taken the drain over.
_MARK = re.compile(
    r"rackproof: [ -~]* \[finding ([0-9]{1,18})\]"
    r"( : (Not responding|Node unexpectedly rebooted|Reboot ASAP|reboot [a-z ]+))*"
)
_ROW = re.compile(r"([^\s|]+)\|([\w+]+)\|(.*)")
_OUT_OF_SERVICE = frozenset({"drain", "down", "fail", "future"})


@dataclass(frozen=True)
class NodeState:
    flags: frozenset[str] = frozenset()
    reason: str = ""

    @property
    def drained_for(self) -> int | None:
        """The finding, if the drain is Rackproof's."""
        mark = _MARK.fullmatch(self.reason)
        return int(mark[1]) if mark and "drain" in self.flags else None

    @property
    def rebooting(self) -> bool:
        return any(flag.startswith("reboot") for flag in self.flags)

    @property
    def in_service(self) -> bool:
        return self.flags.isdisjoint(_OUT_OF_SERVICE) and not self.rebooting


def reason_for(finding: OpenFinding) -> str:
    """One line of printable ASCII, since a rank's message reaches the terminal of whoever runs sinfo."""
    words = " ".join(f"{finding.step.workload}: {finding.reason}".split())
    letters = unicodedata.normalize("NFKD", words.translate(_IN_ASCII))
    text = re.sub(r"[^ -~]", "?", "".join(c for c in letters if not unicodedata.combining(c)))
    if len(text) > _LONGEST_TEXT:
        text = text[: _LONGEST_TEXT - 3] + "..."
    return f"rackproof: {text} [finding {finding.id}]"


async def node_states() -> dict[str, NodeState]:
    """Of every node that is in a partition."""
    columns = "--Format=NodeList:|,StateComplete:|,Reason:"
    rows: dict[str, tuple[str, str]] = {}
    name = ""
    for line in (await slurm("sinfo", "--all", "--Node", "--noheader", columns)).splitlines():
        if row := _ROW.fullmatch(line):
            name = row[1]
            rows[name] = row[2], row[3]
        elif name:  # A reason may have several lines.
            rows[name] = rows[name][0], f"{rows[name][1]}\n{line}"
    return {
        name: NodeState(frozenset(state.lower().split("+")), reason.strip())
        for name, (state, reason) in rows.items()
    }


async def drain(name: str, reason: str) -> NodeState:
    await slurm("scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={reason}")
    return NodeState(frozenset({"drain"}), reason)


async def undrain(names: Iterable[str]) -> None:
    """RESUME would also bring back a node that is down, which is not for us to decide."""
    await slurm("scontrol", "update", f"NodeName={','.join(names)}", "State=UNDRAIN")
