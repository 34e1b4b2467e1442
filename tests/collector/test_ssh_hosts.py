"""Lists of hosts, as people write them."""

import getpass
import json
from pathlib import Path

import pytest

from collector import ranges
from collector.ssh.hosts import Host, read_hosts, read_jumps

HOSTFILE = """\
# Rack 1, café side
gpu1 slots=8 max_slots=8
gpu2:8   # MPICH
\tgpu1 slots = 8

admin@gpu3
gpu4:2222
gpu[5-6]:4:ifhn=ib0, gpu7
gpu8 8 all.q@gpu8 UNDEFINED
10.0.0.9 port=22 user=ops
fd00::a
[fd00::b]:2200
[compute]
gpu12 ansible_host=10.0.0.12
[compute:vars]
ansible_python_interpreter=/usr/bin/python3
"""
HOSTS = [
    *(Host("gpu1"), Host("gpu2"), Host("gpu3", user="admin"), Host("gpu4", port=2222)),
    *(Host("gpu5"), Host("gpu6"), Host("gpu7"), Host("gpu8"), Host("10.0.0.9", user="ops", port=22)),
    *(Host("fd00::a"), Host("fd00::b", port=2200), Host("gpu12", "10.0.0.12")),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_hostfile_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "hosts").write_text(HOSTFILE, encoding, newline=newline)
    assert read_hosts(tmp_path / "hosts") == read_hosts(str(tmp_path / "hosts")) == HOSTS


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu[08-10],login", ["gpu08", "gpu09", "gpu10", "login"]),
        ("b a  b", ["b", "a"]),
        ("gpu[1-3]!gpu2", ["gpu1", "gpu3"]),
        ("gpu[1, 3]", ["gpu1", "gpu3"]),
        ("gpu[1-4/2]", ["gpu1", "gpu3"]),
        ("10.0.0.[9-10]", ["10.0.0.9", "10.0.0.10"]),
        (",".join(f"node{n}" for n in range(500)), [f"node{n}" for n in range(500)]),
    ],
)
def test_a_range_names_its_hosts(text, names):
    assert read_hosts(text) == [Host(name) for name in names]


def test_a_line_of_etc_hosts_is_one_host(tmp_path):
    (tmp_path / "hosts").write_text("10.0.0.1 gpu1 gpu1.example.org\ngpu2 10.0.0.2\n10.0.0.3 10.0.0.4\n")
    expected = [Host("gpu1", "10.0.0.1"), Host("gpu2", "10.0.0.2"), Host("10.0.0.3"), Host("10.0.0.4")]
    assert read_hosts(tmp_path / "hosts") == expected


def test_a_cvs_cluster_file_gives_the_user_and_key(tmp_path):
    cluster = {
        "username": "{user-id}",
        "priv_key_file": "/home/{user-id}/.ssh/id_rsa",
        "head_node_dict": {"mgmt_ip": "10.0.0.1"},
        "node_dict": {"10.0.0.2": {"bmc_ip": "NA", "vpc_ip": "10.1.0.2"}, "gpu3": {}},
    }
    (tmp_path / "cluster.json").write_text(f"// Rack 1\n{json.dumps(cluster)}", "utf-8-sig")
    user = getpass.getuser()
    key = Path(f"/home/{user}/.ssh/id_rsa")
    expected = [Host("10.0.0.2", user=user, key=key), Host("gpu3", user=user, key=key)]
    assert read_hosts(tmp_path / "cluster.json") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n", "names no host"),
        ("gpu1\ngpu[3-1]\n", "hosts:2: .* is not a range"),
        ("gpu1 port=ssh", "hosts:1: 'ssh' is not a port"),
        ("gpu1:70000", "70000 is not a port"),
        ("a@gpu1\nb@gpu1", "gpu1 is listed twice"),
        ("-oProxyCommand=x", "not a host name"),
        ("fe80::1%$(id)", "not a host name"),
        ("$(id)@gpu1", "not a user name"),
        ('{"node_dict": {"gpu1": {}},\n}', "hosts:2: not valid JSON"),
        pytest.param("gpu1 port=" + "9" * 5000, "hosts:1: '9+' is not a port", id="long port"),
        pytest.param('{"a": ' + "9" * 5000 + "}", "hosts: .* too long", id="long number"),
        pytest.param('{"a": ' + "[" * 100_000, "hosts: .* too deeply", id="deep"),
        pytest.param("a" + " " * 10**6 + "[" * 10**6, "hosts:1: ", id="long line"),
        ('{"nodes": []}', "needs `node_dict`"),
        ('{"username": 5, "node_dict": {"a": {}}}', "`username` must be a string"),
        ('{"node_dict": {"<node-1>": {}}}', "'<node-1>' is not a host name"),
    ],
)
def test_a_bad_list_says_where_and_why(tmp_path, content, message):
    (tmp_path / "hosts").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_hosts(tmp_path / "hosts")


@pytest.mark.parametrize("separator", ["\n", ","])
def test_many_ranges_together_are_bounded_like_one(tmp_path, monkeypatch, separator):
    monkeypatch.setattr(ranges, "MOST_NODES", 10)
    (tmp_path / "hosts").write_text(separator.join(["a[1-5]", "b[1-5]"] * 3))
    assert len(read_hosts(tmp_path / "hosts")) == 10

    (tmp_path / "hosts").write_text(separator.join(["a[1-5]", "b[1-6]", "never[read"]))
    with pytest.raises(ValueError, match="more than 10 hosts"):
        read_hosts(tmp_path / "hosts")


@pytest.mark.parametrize("name", ["rack1.txt", "~no-such-user/hosts"])
def test_a_missing_file_is_not_taken_for_a_host(name):
    with pytest.raises(ValueError, match=f"cannot read the hostfile {name}: No such file"):
        read_hosts(name)


def test_jump_hosts_are_written_as_for_ssh():
    assert read_jumps("edge,me@corp@inner:2222,ssh://[fd00::1]:22,fd00::2") == (
        Host("edge"),
        Host("inner", user="me@corp", port=2222),
        Host("fd00::1", port=22),
        Host("fd00::2"),
    )
