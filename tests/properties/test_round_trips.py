"""What is written reads back the same."""

import datetime
import json
import math
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from collector import ranges
from collector.client_config import ClientConfig
from collector.plans.limit import Limit
from collector.plans.topology import read_switches
from collector.rollout.settings import Settings
from collector.scheduling.cron import Cron
from rackproof import archives, names, settings_file
from rackproof.join_token import JoinToken
from rackproof.runtimes import Mount
from tests.properties.mutation import SEEDED
from tests.properties.parsers import CA
from workloads import parameters, units
from workloads.catalogue import catalogue
from workloads.fabric import Fabric
from workloads.training.torchrec import tables

WORDS = st.text("abcXYZ019", min_size=1, max_size=8)
PATHS = st.lists(WORDS, min_size=1, max_size=3).map(lambda parts: "/" + "/".join(parts))
SIZES = st.integers(1, 2**50) | st.builds(lambda a, b: a << b, st.integers(1, 1000), st.integers(0, 40))
SHAPES = ("gpu{0}", "gpu{0:03}", "r{1}n{0:02}-ib", "ip-10-{2}-{1}-{0}", "{0}", "login")


@st.composite
def fleets(draw):
    """On both sides of the size at which folding changes its method."""
    shapes, random = (
        draw(st.lists(st.sampled_from(SHAPES), min_size=1)),
        draw(st.randoms(use_true_random=True)),
    )
    count = draw(st.sampled_from([1, 5, 20, 300]))
    return {random.choice(shapes).format(*map(random.randrange, (200, 9, 3))) for _ in range(count)}


@SEEDED
@given(fleets())
def test_node_names(nodes):
    assert sorted(ranges.expand(ranges.fold(nodes))) == sorted(nodes)


@SEEDED
@given(fleets())
def test_a_topology(nodes):
    switches = {node: f"s{len(node) % 3}" for node in nodes}
    lines = (
        f"SwitchName={switch} Nodes={ranges.fold(node for node in nodes if switches[node] == switch)}\n"
        for switch in sorted(set(switches.values()))
    )
    assert read_switches("a.conf", "".join(lines).encode()) == switches


@SEEDED
@given(
    st.sets(SIZES, min_size=1) | st.builds(lambda a, n: {a << i for i in range(n)}, SIZES, st.integers(1, 4))
)
def test_sizes(sizes):
    assert parameters.sizes(parameters.write_sizes(sorted(sizes))) == tuple(sorted(sizes))


@SEEDED
@given(st.floats(1e-12, 1e18), st.sampled_from(units.Unit))
def test_a_quantity_to_its_three_figures(value, unit):
    read = units.parse_quantity(units.format_quantity(value, unit.value), unit)
    assert math.isclose(read, value, rel_tol=0.006)


@pytest.mark.parametrize("workload", catalogue().values(), ids=catalogue())
def test_the_defaults_of_a_workload(workload):
    for name, parameter in parameters.declared(workload.parameters).items():
        default = getattr(workload.parameters(), name)
        if name != "shape" and (written := parameter.write(default)):
            assert parameter.write(parameter.read(written)) == written, name


@SEEDED
@given(
    st.builds(
        tables.Table,
        st.integers(1, 2**31 - 1),
        st.integers(1, 512).map(lambda quarter: 4 * quarter),
        st.booleans(),
        st.integers(1, 10_000),
        st.sampled_from(["", *tables.BYTES]),
        st.sampled_from([(), tables.SHARDINGS[:2]]),
    )
)
def test_an_embedding_table(table):
    assert tables.Table.read(str(table)) == table


@SEEDED
@given(
    st.builds(Fabric, st.lists(WORDS, unique=True).map(tuple), st.none() | st.integers(0, 255), plugin=PATHS)
)
def test_fabric_settings(fabric):
    assert Fabric.read(fabric.written().items()) == fabric


@SEEDED
@given(st.integers(1, 10**6).map(str) | st.integers(1, 10_000).map(lambda share: f"{share / 100:g}%"))
def test_a_number_of_nodes(text):
    assert str(Limit.parse(text)) == text


@SEEDED
@given(st.integers(0, 59), st.integers(0, 23), st.integers(0, 6), st.integers(10**9, 3 * 10**9))
def test_a_cron_expression_is_next_due_when_it_says(minute, hour, day, now):
    due = Cron.parse(f"{minute} {hour} * * {day}", "UTC", now).after(now)

    assert now < due <= now + 7 * 86400
    assert (
        datetime.datetime.fromtimestamp(due, datetime.UTC).strftime("%M %H %w")
        == f"{minute:02} {hour:02} {day}"
    )


@SEEDED
@given(st.ip_addresses().map(str) | WORDS, st.integers(0, 65535), st.text(min_size=1), st.integers(11, 200))
def test_an_address_and_a_token_which_is_refused_once_cut(host, port, secret, cut):
    token = JoinToken(names.join_address(host, port), CA, secret)

    assert names.split_address(token.address) == (host, port)
    assert JoinToken.decode(token.encode()) == token
    with pytest.raises(ValueError, match="damaged or cut short"):
        JoinToken.decode(token.encode()[:cut])


@SEEDED
@given(st.builds(Mount, PATHS, PATHS, st.booleans()))
def test_a_mount(mount):
    assert Mount.read(str(mount)) == mount


@SEEDED
@given(st.dictionaries(WORDS, st.text(st.characters(codec="utf-8")).map(str.strip)), st.booleans())
def test_settings_as_another_program_writes_them(values, as_json):
    content = json.dumps(values) if as_json else yaml.safe_dump(values)

    read = settings_file.read("a.yaml", content.encode(), dict.fromkeys(values, False))

    assert {key: setting.value for key, setting in read.items()} == values


@SEEDED
@given(WORDS, st.dictionaries(WORDS, st.text("a :#'\"[é*", min_size=1).map(str.strip)))
def test_settings_as_a_deploy_edits_them(name, labels):
    read = Settings.read(Settings.read(b"name: old # a\n").edited({"name": name, "label": labels}))

    assert (read.values, read.labels) == ({"name": name}, labels)


@SEEDED
@given(st.dictionaries(WORDS, st.binary(), min_size=1), st.text("aZ09_-", min_size=1))
def test_an_archive_and_a_credential(files, secret):
    config = ClientConfig("[::1]:7443", secret, CA)
    files["operator.yaml"] = config.to_yaml().encode()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "in/a")).mkdir(parents=True)
        for file, content in files.items():
            (folder / file).write_bytes(content)

        archives.pack(folder.parent, [Path("a")], Path(name, "packed"))
        archives.unpack(Path(name, "packed"), out := Path(name, "out"))

        assert {path.name: path.read_bytes() for path in (out / "a").iterdir()} == files
        assert ClientConfig.read(out / "a/operator.yaml") == config
