import json
import random
import re
from pathlib import Path

import pytest

from tests.lab import needs
from workloads.ib.output import Row, parse
from workloads.logs.decoding import decode
from workloads.rank.errors import LinkFailed, PeerLost, Unprepared

MIB = 2**20
GBIT = 125e6


def sample(name):
    return (Path(__file__).parent / "fixtures" / "perftest" / f"{name}.txt").read_text()


WRITE_BW = sample("write_bw.client")
READ_LAT = sample("read_lat.client")
WRITE_ROW = Row("write_bw", "rxe1", False, 65536, 200, "bandwidth", pytest.approx(41.30 * MIB))
READ_ROW = Row("read_lat", "rxe1", False, 2, 200, "latency", pytest.approx(127.31e-6))


@pytest.mark.parametrize("label", ["MB/sec", "MiB/sec"])
def test_megabytes_are_binary_under_either_label(label):
    assert parse(WRITE_BW.replace("MB/sec", label)).rows == [WRITE_ROW]


def test_latency_is_the_average_in_either_layout():
    assert parse(READ_LAT).rows == [READ_ROW]
    assert [row.value for row in parse(sample("write_lat_duration.client")).rows] == [pytest.approx(77.79e-6)]


@pytest.mark.parametrize("option", ["-C", "-FC", "--report-cycles"])
def test_cycles_are_not_taken_for_the_microseconds_of_their_heading(option):
    output = parse(
        f"$ ib_read_lat {option} n2\n{READ_LAT}$ ssh -C n1 ib_read_lat n2 | grep -C 99 .\n{READ_LAT}"
    )
    assert output.rows == [READ_ROW] and "cycles" in output.rejected[0]


def test_a_histogram_in_cycles_gives_its_row_away():
    assert not parse(READ_LAT.replace("\n 2  ", "\n#, cycles\n 2  ")).rows


def test_a_latency_that_its_own_row_contradicts_is_no_measurement():
    broken_into = sample("write_lat_duration.client").replace("12858", "128 12.50 3.00\n58")
    for text in (broken_into, READ_LAT.replace("127.31", "27.31")):
        output = parse(text)
        assert not output.rows and "contradicts" in output.rejected[0]


def test_one_direction_is_not_taken_for_a_sum_whose_row_is_lost():
    text = re.sub(r"(?m)^ 65536 .*", "", sample("write_bw_bidir_both.client"), count=1)
    assert not [row for row in parse(text.replace("results:", "res\nults:")).rows if row.bidirectional]


def test_the_message_rate_restores_digits_that_gigabits_round_away():
    [row] = parse(sample("write_bw_duration.client")).rows
    assert row.value == pytest.approx(672 * 65536)


def test_a_bandwidth_that_rounds_to_zero_is_still_a_measurement():
    text = re.sub(r" 65536 .*", " 2 200 0.00 0.00 0.002000", WRITE_BW)
    assert [row.value for row in parse(text).rows] == [pytest.approx(4000)]


def test_a_row_of_zeros_is_no_measurement():
    output = parse(sample("write_bw_all.client"))
    assert [row.size for row in output.rows] == [2**n for n in range(1, 24) if n != 15]
    assert len(output.rejected) == 1 and "32768 bytes" in output.rejected[0]


@pytest.mark.parametrize("value", ["inf", "-nan", "0.00"])
def test_latency_from_an_uncalibrated_timer_is_no_measurement(value):
    output = parse(READ_LAT.replace("127.31", value))
    assert not output.rows and output.rejected


def test_a_figure_under_the_wrong_unit_is_rejected():
    output = parse(sample("mismatch_units.server"))
    assert not output.rows and "same options" in output.rejected[0]


def test_a_bidirectional_sum_is_marked_and_its_halves_are_not_counted_again():
    [row] = parse(sample("write_bw_bidir_both.client")).rows
    assert row.bidirectional and row.value == pytest.approx(0.65 * GBIT, rel=0.01)


def test_runs_in_one_log_keep_their_own_test_and_unit():
    assert parse(WRITE_BW + READ_LAT + WRITE_BW).rows == [WRITE_ROW, READ_ROW, WRITE_ROW]


def test_a_warning_may_stand_between_header_and_row():
    warning = "Conflicting CPU frequency values detected: 1200.000000 != 2400.000000.\n"
    output = parse(WRITE_BW.replace(" 65536 ", f"{warning} 65536 "))
    assert (output.rows, output.rejected, output.failure) == ([WRITE_ROW], [], None)


def test_a_table_without_its_banner_takes_its_test_from_the_command_or_has_none():
    table = READ_LAT[READ_LAT.index(" #bytes") :]
    assert [(row.test, row.device) for row in parse(table).rows] == [(None, None)]
    assert [row.test for row in parse(f"$ ib_read_lat -d rxe1\n{table}").rows] == ["read_lat"]


def test_an_extra_column_does_not_shift_the_others():
    text = WRITE_BW.replace("[Mpps]", "[Mpps]    CPU_Util[%]").replace("0.000661", "0.000661   12.50")
    assert parse(text).rows == [WRITE_ROW]


@pytest.mark.parametrize(
    "prefix",
    [
        "   ",
        " 3: ",
        "gpu007: ",
        "[1,0]<stdout>:",
        "2026-01-02T03:04:05.678Z ",
        "1767323045 ",
        "> ",
        "\x1b[32m",
    ],
)
def test_prefixes_of_launchers_and_loggers_are_ignored(prefix):
    text = "".join(prefix + line for line in (WRITE_BW + READ_LAT).splitlines(keepends=True))
    assert parse(text).rows == [WRITE_ROW, READ_ROW]


def test_interleaved_processes_keep_their_own_headers():
    lines = zip(WRITE_BW.splitlines(), READ_LAT.splitlines(), strict=False)
    assert parse("".join(f"0: {a}\n1: {b}\n" for a, b in lines)).rows in (
        [WRITE_ROW, READ_ROW],
        [READ_ROW, WRITE_ROW],
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_logs_saved_on_windows_read_the_same(encoding):
    assert parse(decode(WRITE_BW.replace("\n", "\r\n").encode(encoding))).rows == [WRITE_ROW]


@pytest.mark.parametrize(
    "text",
    [
        WRITE_BW[: WRITE_BW.index("1.30")],
        WRITE_BW.replace(".", ","),
        WRITE_BW.replace("41.30", "41.30 interrupted"),
        READ_LAT.replace("127.31", "1,127.31"),
    ],
    ids=["cut short", "decimal commas", "text inside", "thousands"],
)
def test_a_damaged_row_is_rejected_by_line_rather_than_misread(text):
    output = parse(text)
    assert not output.rows and re.match(r"line 2\d: ", output.rejected[0])


@pytest.mark.parametrize(
    ("text", "kind", "quoted"),
    [
        (sample("fail_server_killed.client"), PeerLost, "Couldn't read remote address"),
        (sample("mismatch_size.client"), Unprepared, "same options"),
        (sample("mismatch_size.client").replace("status 10", "status 12"), LinkFailed, "Retries"),
        (sample("fail_wrong_gid_both.client"), LinkFailed, "to RTR"),
        (sample("fail_port_down"), LinkFailed, "state is Down"),
        (sample("fail_gid_family_mismatch.client"), Unprepared, "GID types"),
        (sample("fail_no_server"), Unprepared, "firewall"),
        (sample("fail_port_in_use.second"), Unprepared, "port 18515"),
        (sample("fail_wrong_device"), Unprepared, "mlx5_0"),
        (sample("fail_use_cuda"), Unprepared, "--use_cuda"),
        ("Failed to exchange data between server and clients\nCouldn't allocate MR", Unprepared, "memlock"),
        ("Unexpected CM event 8", Unprepared, "listening"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_failures_get_the_kind_of_their_cause(text, kind, quoted):
    output = parse(text)
    assert type(output.failure) is kind and quoted in str(output.failure)
    assert not output.rows


def test_rows_before_a_failure_are_kept_with_it():
    output = parse(WRITE_BW + sample("mismatch_size.client"))
    assert output.rows == [WRITE_ROW] and output.failure


@pytest.mark.parametrize("prefix", ["", "1767323045 "])
@pytest.mark.parametrize(
    "name",
    [
        "write_bw_duration.client",
        "write_bw_bidir_both.client",
        "read_lat.client",
        "write_lat_duration.client",
    ],
)
def test_a_log_cut_at_any_byte_gives_no_wrong_number(name, prefix):
    text = "".join(prefix + line for line in sample(name).splitlines(keepends=True))
    right = [(row.size, row.value) for row in parse(sample(name)).rows]
    text = text[text.index("#bytes") :]
    for cut in range(len(text)):
        assert [(row.size, row.value) for row in parse(text[:cut]).rows] in ([], right), cut


def test_runs_that_print_at_once_never_give_a_row_the_others_device_or_test():
    generator = random.Random(3)
    other = WRITE_BW.replace("rxe1", "rxe7").replace("41.30", "20.00").replace("0.000661", "0.000320")
    for second in (other, other.replace("RDMA_Write", "RDMA_Read"), READ_LAT):
        right = {row.value: row for text in (WRITE_BW, second) for row in parse(text).rows}
        for _ in range(150):
            pending, text = [WRITE_BW.splitlines(keepends=True), second.splitlines(keepends=True)], ""
            while any(pending):
                lines, count = generator.choice(pending), generator.choice([1, 3, 12])
                text += "".join(lines[:count])
                del lines[:count]
            for row in parse(text).rows:
                assert row.test in (None, right[row.value].test), text
                assert row.device in (None, right[row.value].device), text


def test_a_header_that_mail_wrapped_is_put_together_again():
    assert parse(WRITE_BW.replace("MsgRate", "\nMsgRate")).rows == [WRITE_ROW]


def test_what_follows_a_table_is_not_taken_for_part_of_it():
    output = parse(WRITE_BW + "1024 256 float sum 0 14980 143.36 286.52 0\n")
    assert (output.rows, output.rejected) == ([WRITE_ROW], [])
    [row] = parse(WRITE_BW[: WRITE_BW.index(" #bytes")] + READ_LAT[READ_LAT.index(" #bytes") :]).rows
    assert (row.metric, row.test, row.device) == ("latency", None, None)


def test_columns_are_found_by_name():
    header = "#bytes #sl #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps] BW Port1[Gb/sec]"
    [row] = parse(f"{header}\n65536 3 5000 98.50 98.00 0.186920 49.00\n").rows
    assert (row.iterations, row.value) == (5000, pytest.approx(98 * GBIT, rel=1e-5))


def test_logs_of_other_sites_match_their_labels():
    labels = sorted(needs.corpus("perftest").glob("*.expected.json"))
    assert labels
    for path in labels:
        expected = json.loads(path.read_text())
        output = parse(decode(path.with_name(path.name.replace(".expected.json", ".txt")).read_bytes()))
        assert (len(output.rows), bool(output.failure)) == (expected["rows"], expected["failed"]), path
        assert not output.rejected, path
        for check, row in zip(expected["checks"], output.rows[:1] + output.rows[-1:], strict=False):
            value = check["bw_avg_Gbps"] * GBIT if "bw_avg_Gbps" in check else check["lat_avg_us"] / 1e6
            assert (row.size, row.value) == (check["size_bytes"], pytest.approx(value, rel=1e-4)), path
            assert (row.test and f"ib_{row.test}") == expected["binary"], path
            assert row.bidirectional == expected.get("bidirectional", False), path


def test_every_recorded_run_reads_as_its_exit_status_says():
    folder = needs.corpus("perftest-rxe")
    runs = [line.split("\t") for line in (folder / "COMMANDS.tsv").read_text().splitlines()[1:]]
    # A bare number has no unit, and the server of a read or atomic latency test prints no table.
    without_rows = r"output_bandwidth|mismatch_units.server|(read|atomic)_lat.server"
    assert runs
    for name, status, _, command, _ in runs:
        output = parse("".join(path.read_text() for path in folder.glob(f"{name}.std*")))
        assert bool(output.failure) == (status == "1" and not re.search("_help|_version", name)), name
        if status == "0" and command.startswith("ib_") and not re.search(without_rows, name):
            assert {f"ib_{row.test}" for row in output.rows} == {command.split()[0]}, name
            every_size = " -a " in command and not re.match(r"write_bw.*server", name)
            assert len(output.rows + output.rejected) == (23 if every_size else 1), name
        else:
            assert not output.rows, name
