"""Every parser of our own, with real input for it and the errors that it may raise."""

import asyncio
import contextlib
import dataclasses
import gzip
import io
import json
import pkgutil
import shutil
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from agent.jobs.journal import Journal
from agent.probes import amd_smi, kernel_log, rocm_smi, source
from agent.probes.bus import Bus
from agent.spool import OpenJob
from collector import ranges, views
from collector.cli import documents, imports
from collector.cli.options import Failure
from collector.client_config import ClientConfig, ConfigError
from collector.imports import checks, reading, run
from collector.plans import built_in, loader
from collector.plans.document import PlanError
from collector.plans.limit import Limit
from collector.plans.model import Plan
from collector.plans.topology import read_switches
from collector.rollout.bundle_target import Target
from collector.rollout.settings import Settings
from collector.scheduling.cron import Cron
from collector.server import site_certificate
from collector.slurm import drain_marks, queue, survey
from collector.ssh import hosts
from collector.traces import analysis, merge
from collector.traces.summary import TraceError
from rackproof import archives, names, settings_file
from rackproof.certificates import read_certificates
from rackproof.join_token import JoinToken
from rackproof.runtimes import Mount, check_image
from rackproof.saved import YamlError
from rackproof.v1.operator_pb2 import ScheduleRequest
from tests.agent.parts import request
from tests.collector.test_configs import AORTA
from tests.collector.test_ssh_hosts import HOSTFILE
from tests.lab import traces
from tests.lab.tool_logs import KEEPINGS, LAYOUTS, nccl_log
from tests.workloads import test_mllog, test_torchrec_config, test_torchtitan_logs
from workloads import parameters, units
from workloads.catalogue import catalogue
from workloads.fabric import Fabric
from workloads.logs import decoding
from workloads.logs.results import OtherKind
from workloads.nccl_tests.symptoms import read_symptom
from workloads.rank.errors import Unprepared
from workloads.rank.transport import read_transport
from workloads.training.dlrm.criteo import text as criteo

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released/format-1"
CONFIG = (RELEASED / "viewer.yaml").read_bytes()
CA = ClientConfig.read(RELEASED / "viewer.yaml").ca_certificate


class Parser(NamedTuple):
    parse: Callable
    """Takes bytes. It runs in an empty folder."""
    samples: Sequence[bytes]
    errors: tuple
    count: int


PARSERS = {}


def parser(name, samples, *errors, count=200, binary=False):
    def register(parse):
        encoded = [each if isinstance(each, bytes) else each.encode() for each in samples]
        given = parse if binary else lambda content: parse(content.decode(errors="replace"))
        PARSERS[name] = Parser(given, encoded, errors, count)

    return register


def saved(content, name="file"):
    Path(name).write_bytes(content)
    return Path(name)


def answered(module, call):
    """What a function makes of a Slurm command's output. No command is run."""

    def parse(text):
        with mock.patch.object(module, "slurm", mock.AsyncMock(return_value=text)):
            return asyncio.run(call())

    return parse


# What people type.

for unit, examples in {
    units.Unit.BYTES: ["4096", "64KiB", "1.5 GB"],
    units.Unit.SECONDS: ["20us", "1.5 s", "10m"],
    units.Unit.BYTES_PER_SECOND: ["360 GB/s", "400 Gbps"],
    units.Unit.FLOPS: ["600 TFLOP/s"],
    units.Unit.RATIO: ["90%", "9e-1"],
}.items():
    parser(f"units {unit.name}", examples, ValueError)(lambda text, of=unit: units.parse_quantity(text, of))
parser("ranges", ["gpu[001-128,200]", "r[1-2]n[1-8/2] a1", "n[1-9]!n5"], ValueError)(ranges.expand)
parser("max nodes", ["16", "2.5%"], ValueError)(Limit.parse)
parser("cron", ["*/5 2-4 1,L JAN-MAR MON#2", "@daily", "30 0 2 * * 5L"], ValueError, count=60)(
    lambda text: Cron.parse(text, "Europe/Berlin", 1.75e9)
)
parser("zones", ["Europe/Berlin", "utc"], ValueError, count=20)(
    lambda text: Cron.parse("@daily", text, 1.75e9)
)
parser("times", ["2025-06-12 16:57", "2025-06-12T16:57Z", "@1750000000.5"], Failure)(imports._read_time)
parser("tokens", [JoinToken("head:7443", CA, "secret").encode()], ValueError)(JoinToken.decode)
parser("addresses", ["head.example:7443", "[::1]:80", ":0"], ValueError)(names.split_address)
parser("jump hosts", ["me@gate:22,[::1]:2222"], ValueError)(hosts.read_jumps)
parser("mounts", ["/data", "/on/node:/in/image:ro"], ValueError)(Mount.read)
parser("images", ["team/torch:2.9", "/images/a.sif"], ValueError)(check_image)
parser("targets", ["3.12 x86_64 2.28"], ValueError)(lambda text: Target.parse(*f"{text}  ".split(" ")[:3]))
parser("fabric", ["nics=mlx5_0,mlx5_1:2\ngid-index=3\ntraffic_class=106"], ValueError)(
    lambda text: Fabric.read(map(names.split_assignment, text.splitlines())).nccl_variables()
)


def planned(**fields):
    """A plan that is accepted can be stored, read back and shown."""
    asked = ScheduleRequest(**fields)
    loader.configs_named(asked)
    plan = loader.load(asked, None)
    stored = json.dumps(plan.to_json(), allow_nan=False)
    assert json.loads(json.dumps(Plan.from_json(json.loads(stored)).to_json())) == json.loads(stored)
    views.run(run.Run(0, plan, 0))


def _settings_of(workload):
    for field in dataclasses.fields(workload.parameters):
        default = getattr(workload.parameters(), field.name)
        written = parameters.declared(workload.parameters)[field.name].write(default)
        if written and field.name != "shape":  # That one follows from the others.
            yield f"{workload.name}\n{field.name}={written}"


@parser("parameters", [s for each in catalogue().values() for s in _settings_of(each)], PlanError, count=600)
def _parameters(text):
    workload, *settings = text.split("\n")
    planned(workload=workload, settings=settings)


PLANS = [path.read_bytes() for path in sorted(ROOT.glob("examples/*.yaml"))]
PLANS += [built_in.content(name) for name in built_in.names()]


@parser("plans", PLANS, PlanError, binary=True)
def _plan(content):
    planned(
        plan={"name": "plan.yaml", "content": content}, inputs=["binaries=/opt"] * (b"binaries:" in content)
    )


for workload, config in {"transformer": AORTA, "torchrec": test_torchrec_config.RECENT}.items():
    parser(f"config of {workload}", [config], PlanError, count=50, binary=True)(
        lambda content, name=workload: planned(
            workload=name, settings=["config=a"], configs=[{"name": "a", "content": content}]
        )
    )

# What people save.

TOPOLOGY = (
    "SwitchName=a Nodes=gpu[1-2] LinkSpeed=1 # b\nSwitchName=top \\\n Switches=a\nBlockName=b Nodes=c\n"
)
SETTINGS = "name: n1\nlabels: {rack: r1, row: [1, 2]}\nslurm:\n  drain: 5%\nmount:\n  - /data\n"
CLUSTER = '{"username": "me", "priv_key_file": "/keys/id",\n"node_dict": {"10.0.0.2": {"a": 1}, "gpu3": {}}}'

parser("topology", [TOPOLOGY], PlanError, binary=True)(lambda content: read_switches("a.conf", content))
parser("settings", [SETTINGS], YamlError, count=100, binary=True)(
    lambda content: settings_file.read(
        "a.yaml", content, {"name": False, "label": True, "slurm_drain": False, "mount": True}
    )
)
parser("settings to edit", [SETTINGS], ValueError, count=30, binary=True)(
    lambda content: Settings.read(content).edited({"name": "n2", "label": {"a": "b"}})
)
parser("operator.yaml", [CONFIG], ConfigError, count=50, binary=True)(lambda c: ClientConfig.read(saved(c)))
parser("hostfiles", [HOSTFILE, CLUSTER], ValueError, binary=True)(lambda c: hosts.read_hosts(saved(c)))
parser("certificates", [CA, f"subject=CN = a\n{CA}{CA}"], ValueError, count=100, binary=True)(
    lambda content: [site_certificate._public_key(pem, "a") for pem in read_certificates(saved(content))]
)
parser("keys", [(RELEASED / "collector/ca.pem").read_bytes()], ValueError, count=50, binary=True)(
    lambda content: site_certificate._read_key(saved(content))
)

# What Slurm prints. It is in the form that we ask for, unless the command was cut short.

parser("sinfo", ["batch*|1-00:00:00|idle~|gpu[001-008]\ndebug|infinite|drained*|gpu009\n"], ValueError)(
    survey.read_survey
)
parser(
    "squeue", ["rackproof-run1|17|RUNNING|gpu[1-2]|None\nother|18|PENDING||Priority\n"], ValueError, count=50
)(answered(queue, queue.our_jobs))


async def _drains():
    return [state.drained_for for state in (await drain_marks.node_states()).values()]


parser("drains", ["n1|idle+drain|rackproof: slow [finding 12] : Not responding\nn2|idle|a\nb\n"], count=50)(
    answered(drain_marks, _drains)
)

# What other tools log.

PERFTEST = [path.read_bytes() for path in sorted(ROOT.glob("tests/workloads/fixtures/perftest/*.txt"))]
PERFTEST += [
    'test_info: {\ntest: RDMA_Write_BW_Test,\nDevice: "mlx5_0",\nNumber_of_qps: 1,\nConnection_type: RC\n},\n'
    "results: {\nMsgSize: 65536,\nn_iterations: 5000,\nBW_average: 390.5,\nMsgRate: 0.7448\n}\n"
]
NCCL = """\
n1:7:7 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:2/RoCE [RO]; OOB eth0:192.0.2.1<0>
n1:7:7 [0] NCCL INFO NCCL_IB_DISABLE set by environment to 0.
n1:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA
n1:7:9 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Got completion from peer 192.0.2.2<1> with error 12
n1: Test NCCL failure common.cu:1005 'remote process exited or there was a network error'
"""


def _imported(workload):
    def parse(content):
        """As `collector import --dry-run --json` goes on with it."""
        text = decoding.read(io.BytesIO(content))
        with contextlib.suppress(OtherKind):  # `read` would word any other error as a plug-in's.
            list(pkgutil.resolve_name(catalogue()[workload].log_reader)(text))
        log = reading.read("a.log", text, 0, {workload: catalogue()[workload]})
        jobs = list(reading.place([log], None, None))
        checks.check(jobs, 0)
        json.dumps(documents.run(imports.rehearse(jobs)), allow_nan=False)

    return parse


for workload, logs in {
    "ib": PERFTEST,
    "nccl-tests": [nccl_log(layout=layout) for layout in LAYOUTS],
    "torchtitan": [test_torchtitan_logs.WHOLE],
    "dlrm": [test_mllog.log()],
}.items():
    parser(f"log of {workload}", logs, decoding.Unreadable, count=100, binary=True)(_imported(workload))
parser("kept logs", [keep("a\nb\n") for keep in KEEPINGS.values()], decoding.Unreadable, binary=True)(
    lambda content: decoding.read(io.BytesIO(content))
)


@parser("NCCL's log", [NCCL])
def _nccl(text):
    read_transport(text.splitlines())
    list(map(read_symptom, text.splitlines()))


ROW = ["1", *["5", "-1", "260.0"], *[""] * 10, *["68fd1e64"] * 26]
CRITEO = [("\t".join(ROW) + "\n") * 2, ",".join(criteo.COLUMNS) + "\n" + ",".join(ROW)]


@parser("Criteo", [*CRITEO, gzip.compress(CRITEO[0].encode(), mtime=0)], Unprepared, binary=True)
def _criteo(content):
    list(criteo.read(io.BufferedReader(io.BytesIO(content)), Path("day_0")))


# What a node says of itself.

AMD_SMI = {
    "gpu": 0,
    "bdf": "0000:0c:00.0",
    "power": {"socket_power": {"value": 140, "unit": "W"}, "throttle_status": "UNTHROTTLED"},
    "temperature": {"hotspot": "41 C"},
    "links": [{"link_type": "XGMI", "link_status": "ENABLED"}],
}
ROCM_SMI = [
    '{"card0": {"PCI Bus": "0000:1A:00.0", "sclk clock speed:": "(132Mhz)", "GPU use (%)": "3"}}',
    "GPU[0]\t\t: PCI Bus: 0000:1A:00.0\nGPU[0]\t\t: Temperature (Sensor edge) (C): 41.0\n",
]
KERNEL = """\
4,1,2000,-;NVRM: Xid (PCI:0000:3B:00): 79, pid=1, GPU has fallen off the bus.
3,2,3000,-;amdgpu 0000:3b:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block
3,3,4000,-;mlx5_core 0000:0c:00.0: poll_health:1: Fatal error 1 detected
"""

parser("amd-smi", [json.dumps([AMD_SMI], indent=1)], source.Unreadable)(
    lambda text: [read(text) for read in (amd_smi.addresses, amd_smi.sensors, amd_smi.links)]
)
parser("rocm-smi", ROCM_SMI, source.Unreadable)(rocm_smi.sensors)
parser("rocminfo", ["Agent 2\n  Name: gfx942\n  Device Type: GPU\n  BDFID: 3072\n"])(rocm_smi.architectures)
parser("sysfs", ["4096"])(source.count)


@parser("kernel log", [KERNEL], count=100, binary=True)
def _kernel(content):
    Path("dev").mkdir(exist_ok=True)
    saved(content, "dev/kmsg")
    with contextlib.closing(kernel_log.Log(Path(), Bus(Path()), from_start=True)) as log:
        list(log.errors())


EVENTS = [
    {"event": "measurement", "metric": "latency", "value": 0.5, "labels": {"size": "8"}}
    | {"devices": {"a": "gpu0"}, "ceiling": 1.0},
    {"event": "record", "key": "nccl.network", "value": "IB"},
    {"event": "error", "cause": "crashed", "message": "it broke", "devices": ["gpu0"]},
]


@parser("events", ["".join(json.dumps(event) + "\n" for event in EVENTS)], count=60, binary=True)
def _events(content):
    journal = Journal(OpenJob(request(), ["a", "b"], {}), "a", Path("state"), mock.Mock())
    journal.open()
    journal.events_path("rank 0").write_bytes(content)
    journal.close()


# Traces and archives.


def _trace(rank, backend="nccl"):
    work = [traces.kernel(10, 100.5), *traces.launched(traces.collective(100 + rank, 400), 1)]
    on_host = [
        traces.operator("aten::mm", 10, 50),
        traces.operator("gloo:all_reduce", 70, 9, args={"Input Dims": [[4]], "Input type": ["float"]}),
    ]
    events = [next(traces.process_names()), *(work if backend == "nccl" else on_host)]
    return json.dumps(traces.document(events, rank, 2, backend=backend), indent=0).encode()


@parser(
    "traces",
    [_trace(0), _trace(0, "gloo"), gzip.compress(_trace(0), mtime=0)],
    TraceError,
    count=60,
    binary=True,
)
def _traces(content):
    paths = [saved(content, "rank0.json"), saved(_trace(1), "rank1.json")]
    json.dumps(analysis.summarise(paths).document(), allow_nan=False)
    merge.merge(paths, Path("merged.json"), align=True)


def _archive(form):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=form) as archive:
        for name, kind in {
            "a/file": tarfile.REGTYPE,
            "a/link": tarfile.SYMTYPE,
            "é": tarfile.LNKTYPE,
        }.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mtime = kind, "a/file", 1.5
            archive.addfile(member, io.BytesIO())
    return packed.getvalue().rstrip(b"\0") + bytes(2048)


TARS = [_archive(tarfile.PAX_FORMAT), _archive(tarfile.GNU_FORMAT)]


@parser("archives", [*TARS, gzip.compress(TARS[0], mtime=0)], archives.BadArchive, count=100, binary=True)
def _unpack(content):
    shutil.rmtree("out", ignore_errors=True)
    with contextlib.suppress(OSError):  # Its callers word these, since a full disk gives one too.
        archives.unpack(saved(content), Path("out"))
    assert {path.name for path in Path().iterdir()} == {"file", "out"}
