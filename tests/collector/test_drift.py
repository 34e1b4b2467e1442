"""Which nodes differ from their class."""

from collector import ranges, views
from collector.cli.fleet import _devices
from collector.scheduling import fleet
from collector.scheduling.fleet import Node
from collector.verdicts.drift import survey
from rackproof.v1.common_pb2 import Device


def node(number, *, gpus=range(8), model="H100", skew=0.0, labels=None, changes=None):
    inventory = [Device(kind="cpu", name="cpu", model="Xeon")]
    fingerprint = {"kernel": "6.8", "gpus": str(len(gpus))}
    for gpu in gpus:
        inventory.append(Device(kind="gpu", name=f"gpu{gpu}", model=model))
        fingerprint |= {
            f"gpu{gpu}.model": model,
            f"gpu{gpu}.pcie_width": "x16",
            f"gpu{gpu}.vbios": "96.00.74",
        }
    name = f"gpu{number:03}"
    return views.node(
        Node(name, labels or {}, inventory, fingerprint | (changes or {}), "0.1.0", clock_skew=skew)
    )


def rows(*odd, size=16):
    fleet = {each.name: each for each in (*map(node, range(1, size + 1)), *odd)}
    return [
        (ranges.fold(difference.nodes), str(difference))
        for each in survey(list(fleet.values()))
        for difference in each.differences
    ]


def test_a_uniform_fleet_has_no_drift():
    assert rows(node(3, skew=0.4)) == []


def test_a_missing_gpu_is_one_difference():
    assert rows(node(7, gpus=[0, 1, 2, 4, 5, 6, 7])) == [("gpu007", "7 of 8 GPUs")]


def test_a_node_that_has_lost_every_gpu_is_still_compared_with_its_class():
    assert rows(node(7, gpus=[])) == [("gpu007", "0 of 8 GPUs")]


def test_a_class_label_keeps_a_node_apart():
    assert rows(node(7, gpus=[], labels={"class": "login"})) == []


def test_the_same_difference_is_folded_over_nodes_and_devices():
    old = {f"gpu{gpu}.vbios": "96.00.30" for gpu in range(8)}

    found = rows(*(node(n, changes=old) for n in (3, 4, 5)), node(9, changes={"gpu2.pcie_width": "x8"}))

    assert found == [
        ("gpu009", "gpu2.pcie_width x8 (others: x16)"),
        ("gpu[003-005]", "gpu[0-7].vbios 96.00.30 (others: 96.00.74)"),
    ]


def test_other_hardware_is_no_drift():
    assert rows(*(node(n, model="MI300X", changes={"kernel": "5.15"}) for n in (1, 2))) == []


def test_an_even_split_names_both_sides():
    assert rows(*(node(n, changes={"kernel": "6.11"}) for n in (3, 4)), size=4) == [
        ("gpu[003-004]", "kernel 6.11 (no majority)"),
        ("gpu[001-002]", "kernel 6.8 (no majority)"),
    ]


def test_clocks_are_listed_by_direction():
    assert rows(node(1, skew=3), node(2, skew=300), node(5, skew=-2.5)) == [
        ("gpu[001-002]", "clock 3.0 s to 5 min ahead of the collector's"),
        ("gpu005", "clock 2.5 s behind the collector's"),
    ]


def test_a_brief_listing_counts_the_devices_as_a_whole_one_does():
    parts = [("gpu", "H100")] * 7 + [("gpu", "A100"), ("nic", "MT4129")]
    inventory = [Device(kind=kind, model=model) for kind, model in parts]
    listed = fleet.Node("n1", inventory=inventory, fingerprint={"kernel": "6.8"})

    brief, whole = views.node(listed, brief=True), views.node(listed)

    assert not brief.inventory and not brief.fingerprint
    assert _devices(brief, "gpu") == _devices(whole, "gpu") == "7 × H100, 1 × A100"
