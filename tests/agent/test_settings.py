"""Both daemons read their settings through the same code; the agent's command stands for both."""

import sys

import pytest
from typer.testing import CliRunner

from agent import cli, daemon
from rackproof import settings_file
from rackproof.saved import YamlError


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives what the daemon was started with, or else the command's complaint."""
    started = []

    async def record(settings):
        started.append(settings)

    def run(text, *flags, **variables):
        (tmp_path / "agent.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        environment = {f"RACKPROOF_AGENT_{name}": value for name, value in variables.items()}
        arguments = ["run", *flags, "--settings", str(tmp_path / "agent.yaml")]
        done = CliRunner().invoke(cli.app, arguments, env=environment, catch_exceptions=False)
        assert done.exit_code == (0 if started else 2), done.output
        return started.pop() if started else done.output

    monkeypatch.setattr(daemon, "run", record)
    monkeypatch.setattr("rackproof.service.start_logging", lambda: None)
    return run


def test_a_flag_beats_a_variable_which_beats_the_file(run):
    chosen = run("name: a\ninterface: a\ngpus: 1", "--name", "c", NAME="b", INTERFACE="b")

    assert (chosen.name, chosen.interface, chosen.gpus) == ("c", "b", 1)


@pytest.mark.parametrize(
    "text",
    [
        "label: {rack: 007, hall: no}",
        "labels:\n  rack: 007\n  hall: no\n",
        "label: [rack=007, hall=no]",
        "label:\n- rack: 007\n- hall=no\n-\n",
        "\ufefflabel:\t# where it is\r\n  rack: '007'  \r\n  hall: no\r\n".encode("utf-16-le"),
    ],
)
def test_values_stay_text_however_they_are_written(run, text):
    assert run(text).labels == {"rack": "007", "hall": "no"}


def test_lists_lone_values_and_paths_beside_the_file(run, tmp_path):
    chosen = run("share-with: nvtop\nfabric: {nics: [mlx5_0, mlx5_1]}\nstate: here\nname:\n")

    assert chosen.harmless == {"nvtop"}
    assert list(chosen.fabric.nics) == ["mlx5_0", "mlx5_1"]
    assert chosen.state == tmp_path / "here"
    assert chosen.name is None


def test_a_file_of_comments_sets_nothing_and_an_overridden_mistake_does_not_count(run):
    assert run("# name: a\n").runtimes.python == sys.executable
    assert run("gpus: many\npython: /nowhere", "--gpus", "2", PYTHON=sys.executable).gpus == 2


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("name: a\npyhton: b", "agent.yaml:2: pyhton: no such setting; did you mean python?"),
        ("name: a\nname: b", "agent.yaml:2: name: repeated; it was set on line 1"),
        ("\ngpus: many", "agent.yaml:2: gpus: "),
        ("\n\npython: /nowhere", "agent.yaml:3: python: /nowhere is not a program"),
        ("label: rack", "agent.yaml:1: label: 'rack' is not KEY=VALUE"),
        ("name: [a, b]", "agent.yaml:1: name: takes a plain value, not a list"),
        ("name:a", "agent.yaml:1: write `key: value`"),
        ("label:\n\track: a", "agent.yaml:2: not valid YAML"),
        ("settings: other.yaml", "no such setting"),
    ],
)
def test_a_mistake_in_the_file_is_told_with_its_line(run, text, complaint):
    assert complaint in run(text)


def test_a_mistake_elsewhere_is_not_blamed_on_the_file(run):
    assert ": RACKPROOF_AGENT_ENGINE: lxc is none of" in run("engine: podman", ENGINE="lxc")
    assert ": --engine: lxc is none of" in run("engine: podman", "--engine", "lxc")


def test_a_named_file_must_exist(tmp_path):
    done = CliRunner().invoke(cli.app, ["run", "--settings", str(tmp_path / "absent")])

    assert done.exit_code == 2
    assert "cannot read the settings in" in done.output


def test_a_section_stands_for_a_prefix():
    known = {"slurm_drain": False, "slurm_qos": False}

    read = settings_file.read("f", b"slurm:\n  drain: 5%\nslurm-qos: low", known)

    assert {name: setting.value for name, setting in read.items()} == {
        "slurm_drain": "5%",
        "slurm_qos": "low",
    }
    with pytest.raises(YamlError, match="f:2: slurm-drain: repeated"):
        settings_file.read("f", b"slurm: {drain: 5%}\nslurm_drain: 9%", known)
