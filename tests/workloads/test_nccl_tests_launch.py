"""The nccl-tests workload on one node, and the parts of a launch on several that need no second node."""

import dataclasses
import json
import signal
import subprocess
from types import SimpleNamespace

import pytest

from agent.runtimes.leftovers import sweep_remote_ranks
from rackproof.v1.agent_pb2 import JobKey, Prepare
from tests.lab import mpi, needs
from workloads.nccl_tests import NCCL_TESTS, Parameters, environment, launchers
from workloads.nccl_tests.check import check
from workloads.nccl_tests.endings import most_telling, read_ending
from workloads.nccl_tests.invocations import invocations
from workloads.nccl_tests.results import Results
from workloads.nccl_tests.symptoms import read_symptom
from workloads.parameters import declared, sizes
from workloads.rank import standalone
from workloads.rank.context import Member, Rank
from workloads.rank.errors import Incomplete, LinkFailed, NotApplicable, PeerLost, Unprepared, WorkloadError
from workloads.spec import Node


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    needs.programs("gcc")
    return str(mpi.build(tmp_path_factory.mktemp("nccl") / "with space", mpi=False))


def run_alone(binaries, *arguments, sizes=(1024, 2048, 4096), **parameters):
    chosen = Parameters(binaries=binaries, sizes=sizes, arguments=arguments, **parameters)
    return standalone.run(NCCL_TESTS, chosen, ranks=4, gpus=0)[1]


def script(folder, name, text):
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
    return str(folder / name)


def first_of(*members):
    events = []
    writer = SimpleNamespace(write=lambda event, **fields: events.append(fields))
    return Rank(members, 0, 0, "cuda", writer, job="j7-1"), events


def member(node, ranks=8, folder="/state/job", address="192.0.2.1", launcher="/opt/mpirun"):
    return Member(node, address, 1, ranks, {"folder": folder, "launcher": launcher})


def test_one_node_needs_no_launcher_and_no_mpi_and_measures_exactly_the_listed_sizes(binaries):
    wanted = (1024, 2048, 3072, 4096, 65536)

    measurements = run_alone(binaries, sizes=wanted, launcher="/no/mpirun", placement=("in_place",))

    found = {(m["metric"], int(m["labels"]["size"])): m["value"] for m in measurements}
    assert len(measurements) == len(found) == 15
    assert {m["labels"]["placement"] for m in measurements} == {"in_place"}
    for size in wanted:
        # The factor of four ranks shows that one process was given all four GPUs.
        assert found["bus_bandwidth", size] == pytest.approx(1.5 * size / found["latency", size], rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-Q"], "unprepared: all_reduce_perf printed no table.* does not know one of the options"),
        (["-X", "wrong:0"], "wrong_values: all_reduce of 2KiB gave wrong values"),
        (["-X", "kill:0"], "crashed: all_reduce_perf was killed by SIGKILL"),
        (["-X", "cuda:0"], "crashed: all_reduce_perf exited with status 2.*illegal memory access"),
        (["-X", "link:0"], "link_failed: .*Got completion from peer"),
        (
            ["-X", "early:0"],
            "unprepared: all_reduce_perf was killed by SIGSEGV. It had not got past MPI_Init",
        ),
        (["-X", "exit:0"], "incomplete: all_reduce_perf exited with status 7 and gave no known reason"),
    ],
)
def test_a_binary_that_fails_gives_the_cause(binaries, arguments, said):
    with pytest.raises(standalone.Failed, match=said):
        run_alone(binaries, *arguments)


def test_a_binary_that_never_gets_going_blames_no_hardware(binaries):
    with pytest.raises(standalone.Failed, match=r"unprepared: all_reduce_perf has not started in 0\.2 s"):
        run_alone(binaries, "-X", "unconnected:0", launch_timeout=0.2)


@pytest.mark.parametrize(("gpus", "folder", "why"), [(None, "/opt", "it has no GPU"), (0, "", "--gpus 0")])
def test_a_node_without_gpus_is_skipped(gpus, folder, why):
    with pytest.raises(NotApplicable, match=why):
        check(Node("n", gpus, None), Parameters(binaries=folder))


def test_a_node_runs_one_rank_for_each_gpu_that_it_may_use(binaries, monkeypatch):
    for name in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    parameters = Parameters(binaries=binaries, launcher="/no/mpirun")
    assert check(Node("n", 8, None), parameters).ranks == 8

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")

    assert check(Node("n", 8, None), parameters).ranks == 2
    with pytest.raises(Unprepared, match="asks for 4 ranks per node, and this node has 2 GPUs"):
        check(Node("n", 8, 4), parameters)


def test_a_missing_or_broken_binary_is_named_with_its_fix(tmp_path):
    script(tmp_path, "alltoall_perf", "echo 'libnccl.so.2: cannot open shared object file' >&2; exit 127")

    with pytest.raises(Unprepared, match=r"no program sendrecv_perf in .*--set binaries="):
        check(Node("n", 8, None), Parameters(binaries=str(tmp_path), op=("send_recv",)))
    with pytest.raises(Unprepared, match=r"libnccl\.so\.2.*LD_LIBRARY_PATH"):
        check(Node("n", 8, None), Parameters(binaries=str(tmp_path), op=("all_to_all",)))


def test_another_mpis_launcher_is_refused(binaries, tmp_path):
    hydra = script(tmp_path, "mpirun", "echo 'HYDRA build details:'")

    details = check(Node("n", 8, None), Parameters(binaries=binaries, launcher=hydra)).details

    assert "HYDRA" in details["no_launcher"] and "Open MPI's mpirun" in details["no_launcher"]


@pytest.mark.parametrize(
    ("name", "written", "said"),
    [
        ("launcher_arguments", "--mca pml ucx", r"write \[--mca, pml, ucx\]"),
        ("launcher", "mpirun --mca pml ucx", "go in `launcher_arguments`"),
        ("binaries", "build", "not an absolute path"),
        ("arguments", ["-e", "8G"], "set `sizes`"),
        ("arguments", ["--ngp=2"], "set `ranks_per_node`"),
        ("arguments", ["-Jout.json"], "secrets"),
    ],
)
def test_bad_parameters_are_refused_with_the_remedy(name, written, said):
    with pytest.raises(ValueError, match=said):
        declared(Parameters)[name].read(written)


def test_arguments_keep_their_repeats_commas_and_spaces():
    written = ["--mca", "btl", "self,tcp", "--mca", "plm_rsh_agent", "ssh -p 2222"]

    assert declared(Parameters)["launcher_arguments"].read(written) == tuple(written)


def test_sizes_are_run_as_the_fewest_doubling_ranges():
    found = invocations(Parameters(sizes=sizes("8B..32B,24B,48B,1000B")))

    assert [invocation.sizes for invocation in found] == [(8, 16, 32), (24, 48), (1000,)]


def feed(op, wanted, *rows, listed=6):
    rank, events = first_of(member("a", 3), member("b", 3))
    parameters = Parameters(op=(op,), sizes=wanted, placement=("out_of_place",))
    results = Results(rank, parameters, invocations(parameters)[0])
    ranks = [f"#  Rank {n} Group 0 Pid 9 on a device 0 [0x07] GPU" for n in range(listed)]
    header = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
    for line in ["# Using devices", *ranks, header, *rows, "# Out of bounds values : 0 OK"]:
        results.feed(line + "\n")
    return results, {(e["metric"], e["labels"]["size"]): e["value"] for e in events}


def test_a_size_that_was_rounded_down_keeps_its_label_and_one_rounded_to_nothing_is_left_out():
    results, found = feed(
        "all_gather",
        (64, 128),
        "0 0 float none -1 0.30 0.00 0.00 0 0.30 0.00 0.00 0",
        "96 4 float none -1 40.00 0.00 0.00 0 40.00 0.00 0.00 0",
    )

    # 96 bytes in 40 µs, and five sixths of that: the table's two decimals would say 0.
    assert found == pytest.approx(
        {("latency", "128"): 40e-6, ("algorithm_bandwidth", "128"): 2.4e6, ("bus_bandwidth", "128"): 2e6}
    )
    assert results.shortfall() is None


@pytest.mark.parametrize(
    "row",
    [
        "2000000 500000 float sum -1 100.0 20.00 33.33 0 100.0",
        "1500000 375000 float sum -1 100.0 15.00 25.00 0 100.0 15.00 25.00 0",
    ],
    ids=["half a row", "a size cut to fit the GPU"],
)
def test_a_size_without_its_row_is_no_pass(row):
    whole = "1000000 250000 float sum -1 100.0 10.00 16.67 0 100.0 10.00 16.67 0"

    results, found = feed("all_reduce", (10**6, 2 * 10**6), whole, row)

    assert {size for _, size in found} == {"1000000"}
    assert isinstance(results.shortfall(), Incomplete)


def test_a_build_without_mpi_gives_no_result_for_two_nodes():
    row = "1000000 250000 float sum -1 100.0 10.00 0.00 0 100.0 10.00 0.00 0"

    results, found = feed("all_reduce", (10**6,), row, listed=1)

    assert found == {}
    assert isinstance(results.failure, Unprepared)
    assert "sees 1 of the job's 6 ranks. Build it with MPI=1" in str(results.failure)


def test_mpirun_gives_each_node_its_own_folder_and_count_even_where_two_share_a_host():
    members = [
        member("a"),
        member("b", 7, address="192.0.2.2"),
        member("b2", 1, folder="/state/two", address="192.0.2.2"),
        member("c", folder="/other place", address="2001:db8::3"),
    ]

    command = launchers.command(first_of(*members)[0], members, "0", Parameters(launcher_arguments=("-q",)))

    assert command == [
        *("/opt/mpirun", "-q", "-H", "192.0.2.1:8,192.0.2.2:8", "-np", "15"),
        *("/bin/sh", "/state/job/start-rank", "0"),
        *(":", "-H", "192.0.2.2:8", "-np", "1", "/bin/sh", "/state/two/start-rank", "0"),
        *(":", "-H", "c:8", "-np", "8", "/bin/sh", "/other place/start-rank", "0"),
    ]


def test_each_of_sruns_tasks_finds_its_own_nodes_folder(tmp_path):
    members = [member(name, folder=str(tmp_path / f"{name} $x"), launcher="srun") for name in ("n10", "n1")]
    for each in members:
        (tmp_path / f"{each.node} $x").mkdir()
        script(tmp_path / f"{each.node} $x", "start-rank", f'echo {each.node} "$@"')
    command = launchers.command(first_of(*members)[0], members, "3", Parameters())

    task = command[command.index("/bin/sh") :]

    assert subprocess.check_output(task, env={"SLURMD_NODENAME": "n1"}, text=True) == "n1 3\n"


def test_srun_asks_for_whole_nodes_unless_it_is_a_step_of_an_allocation_that_has_them():
    members = [member(name, launcher="srun") for name in ("n1", "n2")]

    def command(*arguments):
        return launchers.command(
            first_of(*members)[0], members, "0", Parameters(launcher_arguments=arguments)
        )

    assert "--exclusive" in command()
    assert "--exclusive" not in command("--jobid=17")


def test_an_agent_cancels_the_allocation_that_srun_named_and_asks_slurm_nothing_after_mpirun(tmp_path):
    script(tmp_path, "scancel", f'echo "$@" >>{tmp_path}/cancelled')
    for launcher in ("mpirun", "srun"):
        parameters = json.dumps(dataclasses.asdict(Parameters(launcher=str(tmp_path / launcher))))
        sweep_remote_ranks(
            Prepare(job=JobKey(id="j7", attempt=1), workload="nccl-tests", parameters=parameters)
        )

    members = [member("a", launcher="srun")]
    assert "--job-name=rackproof-j7-1" in launchers.command(first_of(*members)[0], members, "0", Parameters())
    assert (tmp_path / "cancelled").read_text() == "--name=rackproof-j7-1\n"


def test_the_first_nodes_settings_reach_no_other_node_and_the_launchers_own_are_kept():
    first = {"NCCL_IB_TC": "106", "PATH": "/first", "SLURM_PROCID": "0"}
    second = {"PATH": "/second", "SLURM_PROCID": "0", "CUDA_VISIBLE_DEVICES": "4,5"}
    from_srun = environment.for_launcher(first) | {"SLURM_PROCID": "9", "CUDA_VISIBLE_DEVICES": "0,1"}

    found = environment.for_rank(second, from_srun)

    assert "NCCL_IB_TC" not in found
    assert (found["PATH"], found["SLURM_PROCID"], found["CUDA_VISIBLE_DEVICES"]) == ("/second", "9", "0,1")


@pytest.mark.parametrize(
    ("status", "line", "outlived", "kind"),
    [
        (-signal.SIGSEGV, "", False, WorkloadError),
        (-signal.SIGKILL, "", True, WorkloadError),
        (-signal.SIGKILL, "", False, type(None)),
        (-signal.SIGABRT, "", True, Incomplete),
        (-signal.SIGABRT, "Memory access fault by GPU node-2", True, WorkloadError),
        (3, "b: Test NCCL failure common.cu:9 'internal error'", True, LinkFailed),
        (3, "b: Test NCCL failure common.cu:9 'remote process exited'", True, PeerLost),
        (2, "b: Test CUDA failure common.cu:9 'out of memory'", True, Unprepared),
        (None, "", True, type(None)),
    ],
)
def test_only_a_ranks_own_fault_is_a_crash(status, line, outlived, kind):
    symptoms = [read_symptom(line)] if line else []

    assert type(read_ending("rank", status, symptoms, outlived=outlived)) is kind


def test_a_crash_explains_what_the_other_nodes_saw():
    seen = {"a": LinkFailed(""), "b": WorkloadError(""), "c": Incomplete(""), "d": None, "e": PeerLost("")}

    assert list(most_telling(seen)) == ["b"]
