"""Two agents in a Guest run `ib` over good and bad links, for a collector outside it.

Node a has rxe0 and rxe2, which are cabled to node b's rxe1 and rxe3.
"""

import json
import sys
from pathlib import Path

from tests.lab.cluster import Cluster, values, wait_for

DEVICES = {"a": ["rxe0", "rxe2"], "b": ["rxe1", "rxe3"]}
FABRICS = {"a": ["gid_index=1", "traffic_class=106"], "b": ["traffic_class=104", "service_level=3"]}
ONE_LINK_PLAN = """
steps:
  - {workload: ib, params: {test: all, sizes: 4KiB, iterations: 20}}
  - {workload: ib, params: {sizes: 4KiB, iterations: 20, queue_pairs: 2, rdma_cm: on}}
  - {workload: ib, params: {sizes: 4KiB, duration: 2s, queue_pairs: 1, bidirectional: on}}
  - {workload: ib, group: each, params: {sizes: 4KiB, iterations: 20, queue_pairs: 1}}
"""
SHAPED_BYTES_PER_SECOND = 40e6 / 8

_SECOND_LINK = """
ip link add veth2 mtu 4200 type veth peer name veth3 mtu 4200
ip address add 198.51.100.1/24 dev veth2
ip address add 198.51.100.2/24 dev veth3
ip link set veth2 up
ip link set veth3 up
rdma link add rxe2 type rxe netdev veth2
rdma link add rxe3 type rxe netdev veth3
"""
# Waiting is done inside, since each command over SSH is costly.
_FUNCTIONS = """
await() { for _ in $(seq 600); do "$@" && return; sleep 0.5; done; echo "gave up on $*" >&2; return 1; }
is_down() { grep -q DOWN /sys/class/infiniband/$1/ports/1/state; }
sent() { read -r packets </sys/class/infiniband/$1/ports/1/hw_counters/sent_pkts; }
has_sent() { sent $1; [ $packets -gt $2 ]; }
perftest_on() { pgrep -f "^[^ ]*ib_write_bw .*-d $1 "; }
"""
# A client on a dead link spins until its deadline. Once it has sent, it is left a fiftieth of a core.
_CALM = """
mount -t cgroup2 none /sys/fs/cgroup
cd /sys/fs/cgroup
echo +cpu >cgroup.subtree_control
mkdir calm
echo 2000 100000 >calm/cpu.max
for pid in $(perftest_on rxe2); do echo $pid >calm/cgroup.procs; done
"""
_TAKE_DOWN = "ip link set veth{0} down; await is_down rxe{0}; await is_down rxe{1}"


class IbCluster(Cluster):
    def __init__(self, folder, guest):
        super().__init__(folder, patience=300)
        self.guest = guest

    def inside(self, script):
        return self.guest.run(["sh", "-ec", _FUNCTIONS + script]).stdout

    def start(self):
        self.inside(_SECOND_LINK)
        self.guest.reach(self.serve().address)
        token, agents = self.token(), []
        for node, devices in DEVICES.items():
            options = ["--state", f"/run/{node}", "--name", node, "--gpus", "0", "--join", token]
            agents.append([devices, ["run", *options, *(f"--fabric={setting}" for setting in FABRICS[node])]])
        program = Path(__file__).with_name("ib_agents.py")
        self.spawn("agents", self.guest.command([sys.executable, "-P", program, json.dumps(agents)]))
        self.await_log("agents", "connected to")
        wait_for(lambda: self.log("agents").count("connected to") > 1, "second agent", self.patience)

    def outcome(self, run):
        done = self.cli("show", run["id"], "--wait", "--json")
        logs = self.cli("logs", run["id"]).stdout
        left = self.inside("pgrep -l '^ib_(write|read|send)_' || [ $? = 1 ]").splitlines()
        return {"exit": done.returncode, "logs": logs, "left_behind": left, **json.loads(done.stdout)}

    def measure(self, source="ib", **parameters):
        return self.outcome(self.schedule(source, **parameters))

    def measure_during(self, script, sender, **parameters):
        """Run `script` in the guest as soon as perftest sends on the device `sender`."""
        before = self.inside(f"sent {sender}; echo $packets").strip()
        run = self.schedule("ib", sizes="4KiB", **parameters)
        self.inside(f"await has_sent {sender} {before}\n{script}")
        return self.outcome(run)

    def interrupt(self, script):
        return self.measure_during(script, "rxe0", queue_pairs=1, duration="10m")

    def measure_shaped(self):
        """A busy host can stall the guest, which only ever lowers a reading."""
        self.inside("tc qdisc replace dev veth0 root netem rate 40mbit")
        for _ in range(4):
            run = self.measure(sizes="64KiB")
            if min(values(run, "bandwidth"), default=0) > 0.9 * SHAPED_BYTES_PER_SECOND:
                break
        self.inside("tc qdisc del dev veth0 root")
        return run

    def observe(self):
        """Each run, with its name."""
        self.start()
        yield "together", self.measure(sizes="4KiB", iterations=20, rails="together")

        # The other rail must meet the same deadline on a busy host.
        self.inside("tc qdisc add dev veth2 root netem loss 100%")
        yield "lossy", self.measure_during(_CALM, "rxe2", iterations=20, rails="together", timeout="30s")

        # A link that is down at both ends is passed over, which halves the time of what follows.
        self.inside(_TAKE_DOWN.format(2, 3))
        yield "one_link", self.measure(self.plan(ONE_LINK_PLAN))
        yield "shaped", self.measure_shaped()
        yield "killed", self.interrupt("kill -KILL $(perftest_on rxe1)")
        yield "unplugged", self.interrupt(_TAKE_DOWN.format(0, 1))
        yield "down", self.measure()
