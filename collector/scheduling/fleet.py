"""The nodes: which are connected, and which job holds each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from collector import wording
from collector.model import Note
from rackproof.channel import HEARTBEAT_SECONDS, LONGEST_BACKOFF_SECONDS
from rackproof.v1.agent_pb2 import ConnectResponse, JobKey, Stop
from rackproof.v1.common_pb2 import Device

SILENCE_SECONDS = 2.5 * HEARTBEAT_SECONDS
"""A stream that has carried nothing for this long is dead."""
RECONNECT_SECONDS = 2 * LONGEST_BACKOFF_SECONDS
"""How long jobs wait for a node whose stream has closed."""
RESTART_SECONDS = 25.0
"""The least that they wait after the collector starts or stands still."""
_ARRIVALS_A_SECOND = 100
_CONFIRM_SECONDS = 60.0


@dataclass
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    inventory: Sequence[Device] = ()
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    version: str = ""
    last_seen: float | None = None
    drained: Note | None = None
    outlet: Callable[[ConnectResponse], None] | None = None
    """Sends on its stream; None while it has none."""
    expected_until: float = 0.0
    """While it has no stream, the time at which jobs give up on it."""
    holding: JobKey | None = None
    """The job whose end its agent has yet to confirm."""
    stopped_at: float | None = None
    """When it was told to end that job."""
    in_use: bool = False
    """Whether someone else is using its GPUs, by its latest telemetry."""
    clock_skew: float | None = None
    last_tested: float | None = None
    """When a job last measured something on it."""

    @property
    def connected(self) -> bool:
        return self.outlet is not None

    @property
    def free(self) -> bool:
        return self.connected and self.holding is None

    @property
    def state(self) -> str:
        if not self.free:
            return "busy" if self.connected else "offline"
        return "drained" if self.drained else "ready"

    @property
    def hardware_class(self) -> str:
        """Models and never counts or rates, or a node that has lost a GPU would be a class of its own."""
        models = sorted({(device.kind, device.model) for device in self.inventory})
        return self.labels.get("class") or ", ".join(model for _, model in models)

    def hold(self, job: JobKey | None) -> None:
        self.holding, self.stopped_at = job, None

    def stop(self, now: float) -> None:
        self.stopped_at = self.stopped_at or now
        self.send(ConnectResponse(stop=Stop(job=self.holding)))

    def postpone(self, seconds: float) -> None:
        self.expected_until += seconds
        if self.stopped_at is not None:
            self.stopped_at += seconds

    def is_lost(self, now: float) -> bool:
        if self.connected:
            return self.stopped_at is not None and now - self.stopped_at > _CONFIRM_SECONDS
        return now >= self.expected_until

    def absence(self, now: float) -> str:
        if self.connected:
            return (
                "its agent has not confirmed the end of an earlier job. Check the agent's log and its disk."
            )
        since = (
            f"last heard from {wording.duration(max(0, now - self.last_seen))} ago"
            if self.last_seen
            else "never seen"
        )
        return f"its agent is offline ({since}). Check the node and its rackproof-agent."

    def send(self, message: ConnectResponse) -> None:
        """A message to a node without a stream is dropped: the two ends reconcile when it is back."""
        if self.outlet:
            self.outlet(message)


def restore(nodes: Iterable[Node], now: float) -> dict[str, Node]:
    fleet = {node.name: node for node in nodes}
    for node in fleet.values():
        node.expected_until = now + RESTART_SECONDS
    return fleet


class Reconnection:
    """The time after a start or a standstill, when the whole fleet connects at once.

    A large fleet or a slow host may need any time for that, so it lasts while nodes keep arriving.
    """

    def __init__(self, fleet: Mapping[str, Node], now: float) -> None:
        self._fleet, self._awaited = fleet, set(fleet)
        self._prolong(now)

    def expect(self, node: Node, until: float) -> None:
        """Its stream has closed. After a standstill that is no news, and it has as long as the rest."""
        node.expected_until = max(until, self.ends_at) if node.name in self._awaited else until

    def on_hello(self, name: str, now: float) -> bool:
        """Whether it now lasts longer. Each node counts once, or one that flaps would keep it going."""
        is_prolonged = name in self._awaited and 0 < self.ends_at - now < RECONNECT_SECONDS
        self._awaited.discard(name)
        if is_prolonged:
            self._prolong(now)
        return is_prolonged

    def _prolong(self, now: float) -> None:
        # All handshakes share the collector, so in a large fleet even the first to finish is late.
        self.ends_at = now + RESTART_SECONDS + len(self._awaited) // _ARRIVALS_A_SECOND
        for node in map(self._fleet.__getitem__, self._awaited):
            if node.expected_until > now:
                node.expected_until = self.ends_at
