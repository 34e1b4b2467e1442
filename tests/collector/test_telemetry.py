"""From an agent's samples to the text that Prometheus reads."""

import math

from prometheus_client.parser import text_string_to_metric_families

from agent.packing import Packer
from collector.exporter.exposition import Exposition, Sample
from collector.exporter.series import Series
from collector.exporter.telemetry import FRESH_SECONDS, Decoder
from rackproof.telemetry import MOST_SERIES, Metric
from rackproof.v1.agent_pb2 import Telemetry

HARDWARE = Telemetry.Hardware(fingerprint={"kernel": "6.8"})
HEAT = Metric.GPU_TEMPERATURE_CELSIUS, ("gpu0", "core")
ECC = Metric.GPU_ECC_ERRORS_TOTAL, ("gpu0", "corrected")


def parsed(exposition):
    return [
        (family.type, sample.name, sample.labels, sample.value)
        for family in text_string_to_metric_families(b"".join(exposition.pieces()).decode())
        for sample in family.samples
    ]


def exported(*messages, at=0):
    decoder, series, exposition = Decoder(), Series(), Exposition()
    for message in messages:
        series.telemetry["n1"] = decoder.decode(message, 0)
    exposition.add_for_node("n1", series.of_node("n1", at))
    return parsed(exposition)


def test_series_and_hardware_are_spelt_out_once_on_a_stream():
    packer = Packer()

    first, second = packer.pack({HEAT: 40, ECC: 0}, HARDWARE), packer.pack({HEAT: 41, ECC: 2}, HARDWARE)

    assert first.hardware == HARDWARE and not second.HasField("hardware") and not second.series
    assert exported(first, second) == [
        (
            "gauge",
            "rackproof_gpu_temperature_celsius",
            {"node": "n1", "device": "gpu0", "sensor": "core"},
            41,
        ),
        (
            "counter",
            "rackproof_gpu_ecc_errors_total",
            {"node": "n1", "device": "gpu0", "kind": "corrected"},
            2,
        ),
    ]


def test_a_series_that_is_no_longer_read_is_no_longer_exported():
    packer = Packer()

    found = exported(
        packer.pack({HEAT: 40, ECC: 0}, HARDWARE), packer.pack({ECC: 0, HEAT: math.nan}, HARDWARE)
    )

    assert [name for _, name, _, _ in found] == ["rackproof_gpu_ecc_errors_total"]


def test_old_telemetry_is_not_served_as_fresh():
    assert exported(Packer().pack({HEAT: 40}, HARDWARE), at=FRESH_SECONDS + 1) == []


def test_a_newer_agents_series_are_dropped_and_the_rest_kept():
    message = Packer().pack({HEAT: 40, ECC: 0}, HARDWARE)
    message.series[0].metric = "GPU_MOOD"

    assert [name for _, name, _, _ in exported(message)] == ["rackproof_gpu_ecc_errors_total"]


def test_series_that_come_and_go_never_use_up_a_streams_numbers():
    packer = Packer()
    messages = [
        packer.pack({(Metric.GPU_POWER_WATTS, (f"gpu{n}",)): n, HEAT: -n}, HARDWARE)
        for n in range(MOST_SERIES + 5)
    ]

    last = MOST_SERIES + 4
    assert [(labels["device"], value) for _, _, labels, value in exported(*messages)] == [
        (f"gpu{last}", last),
        ("gpu0", -last),
    ]


def test_text_in_a_label_stays_text():
    text = 'a"} 1\nrackproof_node_up{node="b\\'
    exposition = Exposition()
    exposition.add([Sample("rackproof_x", "Two\nlines.", math.inf, {"subject": text})])

    assert parsed(exposition) == [("gauge", "rackproof_x", {"subject": text}, math.inf)]
    [(_, _, labels, _)] = exported(Packer().pack({(Metric.GPU_POWER_WATTS, (text,)): 1}, HARDWARE))
    assert labels == {"node": "n1", "device": text}


def test_a_flood_of_counters_does_not_crowd_out_a_fatal_error():
    flood = {(Metric.RDMA_ERRORS_TOTAL, (f"mlx5_{n}", "symbol_error")): 0 for n in range(MOST_SERIES)}
    fatal = Metric.FATAL_ERROR_TIMESTAMP_SECONDS

    found = exported(Packer().pack(flood | {(fatal, ("gpu0", "gpu", "xid_79")): 1}, HARDWARE))

    assert len(found) == MOST_SERIES and fatal.exported_name in [name for _, name, _, _ in found]


def test_reports_that_repeat_their_series_keep_each_value_with_its_own():
    packer, decoder = Packer(), Decoder()
    foreign = Metric.GPU_FOREIGN_PROCESSES, ()
    reports = [
        {HEAT: 1, foreign: 0},
        {HEAT: 2, foreign: 3},
        {HEAT: math.inf, foreign: 4},
        {HEAT: 5, foreign: 0},
        {foreign: 0, HEAT: 6},
        {HEAT: 7},
    ]

    for report in reports:
        snapshot = decoder.decode(packer.pack(report, HARDWARE), 0)

        finite = {metric.exported_name: value for (metric, _), value in report.items() if value < math.inf}
        assert {each.name: value for each, value in zip(*snapshot.row, strict=True)} == finite
        assert snapshot.is_in_use is bool(report.get(foreign))


def test_nodes_with_the_same_series_or_others_each_get_their_own_values_in_one_family():
    awkward = [0.1, -0.0, 1e-7, 2.0**70, 5e-324, 1 / 3, 2**53 - 1]
    reports = {f"n{i}": {HEAT: value, ECC: i} if i % 3 else {ECC: value} for i, value in enumerate(awkward)}
    exposition = Exposition()
    for node, report in reports.items():
        exposition.add_for_node(node, [Decoder().decode(Packer().pack(report, HARDWARE), 0).row])

    found = parsed(exposition)

    assert sorted((labels["node"], name, value) for _, name, labels, value in found) == sorted(
        (node, metric.exported_name, value)
        for node in reports
        for (metric, _), value in reports[node].items()
    )
    assert {kind for kind, *_ in found} == {"gauge", "counter"}, "a family that is split loses its type"
