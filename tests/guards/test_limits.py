"""Input beyond each limit of docs/limits.md is refused in words, by a process that has little memory."""

import gzip
import json
import lzma
import os
import struct
import subprocess
import sys
import tarfile
import zlib

import pytest

from collector import ranges
from collector.imports import reading
from collector.plans import topology
from collector.plans.document import PlanError
from collector.plans.loader import KnownNodes, load
from collector.traces import stream
from rackproof import archives, saved
from rackproof.v1.operator_pb2 import ScheduleRequest
from tests.lab import traces
from tests.lab.tool_logs import nccl_log, perftest_log
from workloads.catalogue import catalogue
from workloads.logs import lines, results
from workloads.logs.decoding import Unreadable

MIB = 2**20
ROOM = 512 * MIB
FLEET = [f"gpu{number:04}" for number in range(4096)]
# The cap is set once the libraries are loaded, since how much address space they take differs by machine.
# One process gives every command, which spares as many imports.
_CAPPED = """
import json, pathlib, resource, sys
import psutil
from typer.testing import CliRunner
import collector.cli.imports, collector.plans.loader, collector.traces.analysis
from collector.cli.main import app
from collector.cli.options import Failure

collector.cli.client.default_folder = lambda _: pathlib.Path.home()  # Root's is the system's.
cap = psutil.Process().memory_info().vms + int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for line in sys.stdin:
    done = CliRunner().invoke(app, json.loads(line))
    status = done.exception.status if isinstance(done.exception, Failure) else done.exit_code
    print(json.dumps([status, f"{done.stderr} {done.exception!r}"[:3000]]), flush=True)
"""


@pytest.fixture(scope="module")
def refusal(tmp_path_factory):
    """Of a command with no collector to ask, so that it checks its input itself."""
    home = tmp_path_factory.mktemp("home")
    environment = {"HOME": str(home), "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    environment |= {"RACKPROOF_COLLECTOR_SETTINGS": os.devnull}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", _CAPPED, str(ROOM)], env=environment, **pipes) as capped:

        def ask(*arguments):
            print(json.dumps([*map(str, arguments)]), file=capped.stdin)
            status, said = json.loads(capped.stdout.readline())
            assert status == 2, said
            return said

        yield ask


def laughs(first="[x, x]", form="[{}]"):
    """A dozen lines that stand for 10^12 values."""
    lines = [f"a{n}: &a{n} " + form.format(", ".join([f"*a{n - 1}"] * 10)) for n in range(1, 13)]
    return "\n".join([f"a0: &a0 {first}", *lines, ""])


def numbered(form, count):
    return ", ".join(map(form.format, range(count)))


STEP = "steps: [{workload: gemm}]\n"
PLANS = {
    "bytes": (f"# {'x' * 2 * MIB}\n{STEP}", "the limit is 2 MiB"),
    "nesting": ("[" * 100_000, "nested too deeply"),
    "aliases": (laughs(), "plan.yaml:6: too large: with its aliases written out"),
    "merges": (laughs("{workload: gemm}", "{{<<: [{}]}}"), "with its aliases written out"),
    "aliased text": (f"name: &a {'x' * 10_000}\nnodes: [{'*a, ' * 1000}]", "8 MiB of text"),
    "an alias in itself": ("steps: &a [*a]", "holds or merges itself"),
    "inputs": (
        f"inputs: {{a: {'x' * 50_000}}}\nname: {'$a' * 50_000}\n{STEP}",
        "inputs come to more than 8 MiB",
    ),
    "list inputs": (f"inputs: {{a: [{'1,' * 999}]}}\nsteps: [{'$a,' * 999}]", "with its inputs written out"),
    "steps": (f"steps: [&a {{workload: gemm}}{', *a' * 5000}]", "5,001 steps, and a plan may have 5,000"),
    "variants": (f"matrix: {{env: {{{numbered('A{}: [1, 2]', 99)}}}}}\n{STEP}", "billions of combinations"),
    "repeats": (f"repeats: 101\n{STEP}", "from 1 to 100"),
    "steps of variants": (
        f"matrix: {{env: {{A: [{numbered('{}', 100)}]}}}}\nsteps: [&a {{workload: gemm}}{', *a' * 50}]",
        "5,100 steps (51 for each of 100 variants)",
    ),
    "inherited settings": (
        f"runtime: {{env: {{A: {'x' * 200_000}}}}}\nsteps: [&a {{workload: gemm}}{', *a' * 4999}]",
        "more than 16 MiB of text",
    ),
    "line ends": ("\r" * 100_000 + "a" + "\t" * 100_000 + "b: [", "not valid YAML"),
}


@pytest.mark.parametrize("name", PLANS)
def test_a_plan(refusal, tmp_path, name):
    (plan := tmp_path / "plan.yaml").write_text(PLANS[name][0])

    assert PLANS[name][1] in refusal("schedule", plan)


@pytest.mark.parametrize(
    ("content", "why"), [(laughs(), "aliases written out"), (None, "2 MiB")], ids=["aliases", "endless"]
)
def test_every_other_yaml_file(refusal, tmp_path, content, why):
    (file := tmp_path / "a.yaml").write_text(content or "")
    if not content:
        os.truncate(file, 4 * ROOM)

    assert why in refusal("schedule", "transformer", "--set", f"config={file}")
    assert why in refusal("nodes", "--config", file)
    assert why in refusal("serve", "--state", tmp_path, "--listen=127.0.0.1:0", "--settings", file)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["--nodes", "gpu[1-99999999999]"], "more than 100,000 nodes"),
        (["--nodes", "a[1-999]b[1-999]c[1-999]"], "more than 100,000 nodes"),
        (["--nodes", numbered("r{}n[1-99999]", 999)], "more than 100,000 nodes"),
        (["--nodes", "a" * 100_000 + "[1-99999]"], "more than 255 characters"),
        (["--nodes", "[" * 100_000], "more than 255 characters"),
        (["--set", "sizes=" + numbered("{}1..1e300", 9999)], "more than 10,000 sizes"),
        (["--set", "profile=" + numbered("{0}10000..{0}19999", 9999)], "more than 10,000 numbers"),
    ],
    ids=["digits", "product", "sum", "name", "brackets", "sizes", "numbers"],
)
def test_a_range(refusal, options, why):
    assert why in refusal("schedule", "transformer" if "profile" in options[1] else "collective", *options)


def packed(piece, mebibytes):
    """Members of a gzip file follow each other, so one is packed for all."""
    return gzip.compress(piece * (MIB // len(piece)), mtime=0) * mebibytes


def greedy_xz():
    """Its header asks for a dictionary of 4 GiB."""
    content = bytearray(lzma.compress(b"a log", preset=0))
    content[16] = 40
    content[20:24] = struct.pack("<I", zlib.crc32(content[12:20]))
    return content


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (lambda: packed(b"x", 4096), "holds more than 128 MiB"),
        (lambda: gzip.compress(packed(b"x", 4096), 1), "holds more than 128 MiB"),
        (lambda: packed(b"a\n", 10), "more than 5,000,000 lines"),
        (lambda: packed(b"9", 2), "holds neither a table of results"),
        (greedy_xz, "cannot be unpacked"),
    ],
    ids=["packed", "packed twice", "lines", "one long line", "xz"],
)
def test_an_imported_log(refusal, tmp_path, content, why):
    (log := tmp_path / "a.log").write_bytes(content())

    assert why in refusal("import", "--dry-run", log)


@pytest.mark.parametrize(
    ("start", "filling", "why"),
    [(b"", b" ", "more than 200 times its size"), (b'{"name": "', b"x", "runs on for over 64 MiB")],
    ids=["blanks", "one value"],
)
def test_a_trace(refusal, tmp_path, start, filling, why):
    opening = gzip.compress(b'{"traceEvents": [' + start)
    (trace := tmp_path / "a.json.gz").write_bytes(gzip.compress(opening + packed(filling, 4096), 1))

    assert why in refusal("trace", "summary", trace)


def test_a_trace_that_is_too_large_as_it_is(refusal, tmp_path):
    os.truncate(trace := traces.write(tmp_path / "a.json", traces.document([])), stream.LARGEST + 1)

    assert "holds more than 64 GiB" in refusal("trace", "summary", trace)


def test_an_archive_is_refused_before_its_file_is_written(tmp_path):
    member = tarfile.TarInfo("large")
    member.size = archives.MOST_BYTES + 1
    (archive := tmp_path / "a.tar").write_bytes(member.tobuf() + bytes(10240))

    with pytest.raises(archives.BadArchive, match="more than 64 GiB"):
        archives.unpack(archive, tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_a_file_of_more_values_than_the_limit_is_not_read_to_its_end(monkeypatch):
    monkeypatch.setattr(saved, "MOST_VALUES", 100)  # Reading the real number takes seconds.

    with pytest.raises(saved.YamlError, match="at most 100 keys and values"):
        saved.compose("a.yaml", b"- a\n" * 200 + b"]")


@pytest.mark.parametrize("log", [nccl_log(), perftest_log("write_bw_all.client")], ids=["nccl-tests", "ib"])
def test_a_log_of_more_rows_than_the_limit(monkeypatch, log):
    monkeypatch.setattr(results, "MOST_ROWS", 50)

    assert reading.read("a.log", log, 0, catalogue()).jobs
    with pytest.raises(Unreadable, match=r"^has more than 50 rows of results"):
        reading.read("a.log", log * 7, 0, catalogue())


@pytest.mark.parametrize("log", [nccl_log(), perftest_log("write_bw_all.client")], ids=["nccl-tests", "ib"])
def test_no_other_workload_searches_a_log_of_too_many_rows_first(monkeypatch, log):
    monkeypatch.setattr(results, "MOST_ROWS", 100)
    monkeypatch.setattr(reading, "_HEAD", len(log))
    lines_read = []
    read = lines.read
    monkeypatch.setattr(lines, "read", lambda *line, **how: lines_read.append(line) or read(*line, **how))

    with pytest.raises(Unreadable, match=r"^has more than 100 rows of results"):
        reading.read("a.log", log * 500, 0, catalogue())

    assert 100 < len(lines_read) < 50 * log.count("\n")


def test_a_topology(monkeypatch):
    monkeypatch.setattr(topology, "_MOST_MENTIONS", 10)

    with pytest.raises(PlanError, match=r"a:3: the switches so far list more than 10 nodes"):
        topology.read_switches("a", "".join(f"SwitchName=s{n} Nodes=n[1-4]\n" for n in range(9)).encode())


def test_a_large_fleet_is_well_inside_the_limits():
    def steps(count):
        text = f"nodes: [{', '.join(FLEET)}]\nsteps: [&a {{workload: gemm}}{', *a' * (count - 1)}]"
        request = ScheduleRequest(plan={"name": "a.yaml", "content": text.encode()})
        return load(request, KnownNodes(set(FLEET), FLEET)).steps

    scattered = {f"ip-10-{n * 7 % 5}-{n * 31 % 251}-{n % 241}" for n in range(4096)}

    assert len(steps(122)) == 122
    with pytest.raises(PlanError, match="123 steps on 4,096 nodes, and steps times nodes may be 500,000"):
        steps(123)
    assert ranges.expand("gpu[0000-4095]!gpu[0100-4095]") == FLEET[:100]
    assert set(ranges.expand(ranges.fold(scattered))) == scattered
