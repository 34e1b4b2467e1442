"""The daemons as a service manager sees them. tests/system/test_deploy.py runs them under systemd itself."""

import contextlib
import os
import re
import socket
import subprocess

import psutil
import pytest

from collector.client_config import ClientConfig
from rackproof.join_token import JoinToken
from tests.lab.cluster import BIN, Cluster, wait_for
from tests.lab.pki import Pki


class Manager(contextlib.AbstractContextManager):
    def __init__(self):
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._line.bind("")
        self._line.settimeout(60)
        address = "@" + self._line.getsockname()[1:].decode()
        self.variables = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "4000000"}

    def __exit__(self, *_):
        self._line.close()

    def hear(self, *starts):
        """Until a message that starts so has come, for each of them."""
        missing = set(starts)
        for _ in range(120):
            message = self._line.recv(4096).decode()
            if not (missing := {start for start in missing if not message.startswith(start)}):
                return
        pytest.fail(f"never heard {missing}")


def test_the_daemons_report_to_their_manager_and_join_by_a_file_that_is_then_gone(tmp_path):
    with Manager() as of_collector, Manager() as of_agent, Cluster(tmp_path) as cluster:
        cluster.environment |= of_collector.variables
        cluster.serve()
        of_collector.hear("READY=1", "WATCHDOG=1", f"STATUS=Listening on {cluster.address}")

        left = tmp_path / "n1" / "join-token"
        left.parent.mkdir()
        left.write_text(cluster.token() + "\n")
        agent = cluster.start_agent("n1", environment=of_agent.variables)
        of_agent.hear("READY=1", "WATCHDOG=1", f"STATUS=Connected to {cluster.address} as n1")
        assert not left.exists()

        cluster.run("memory-copy", sizes="1MiB")
        [launcher] = psutil.Process(agent.pid).children()
        assert not launcher.environ().keys() & of_agent.variables.keys()

        cluster.processes["collector"].terminate()
        of_collector.hear("STOPPING=1")
        of_agent.hear("STATUS=No connection to")
        of_agent.hear("WATCHDOG=1")


def test_lines_for_the_journal_have_a_priority_and_no_time(tmp_path):
    program = (
        "import logging; from rackproof.service import start_logging; "
        "start_logging(); logging.info('fine'); logging.error('two\\nlines')"
    )

    def log(stream):
        with (tmp_path / "log").open("w") as file:
            named = os.stat(stream or file.fileno())  # noqa: PTH116
            variables = os.environ | {"JOURNAL_STREAM": f"{named.st_dev}:{named.st_ino}"}
            subprocess.run([BIN / "python", "-c", program], stderr=file, env=variables, check=True)
        return (tmp_path / "log").read_text()

    assert log(None) == "<6>fine\n<3>two\n<3>lines\n"
    assert " INFO fine\n" in log(os.devnull)


def test_a_site_brings_its_certificate_to_a_running_fleet_through_the_settings_file(tmp_path):
    pki = Pki(tmp_path)
    issued = pki.issue("localhost")
    (tmp_path / "collector.yaml").write_text(
        "advertise: localhost\ntls:\n  certificate: chain.pem\n  key: key.pem\n  ca: root.pem\n"
    )
    with Cluster(tmp_path) as cluster:
        cluster.serve().join("early")
        cluster.kill("collector")
        cluster.serve("--settings", tmp_path / "collector.yaml").join("late")

        cluster.await_states(early="ready", late="ready")
        expiry = re.search(r"^rackproof_certificate_expiry_timestamp_seconds (.+)", cluster.metrics(), re.M)
        assert float(expiry[1]) == issued.certificate.not_valid_after_utc.timestamp()
        assert ClientConfig.read(cluster.config).ca_certificate == pki.root.pem
        assert JoinToken.decode(cluster.token()).ca_certificate == pki.root.pem

        # Told to trust the site alone, the early node no longer accepts the built-in certificate.
        cluster.kill("early")
        cluster.start_agent("early", "--ca", pki.ca)
        wait_for(lambda: "no connection" in cluster.log("early"), "refusal")
        cluster.kill("early")
        cluster.start_agent(
            "early", "--ca", pki.ca, "--collector", cluster.address.replace("127.0.0.1", "localhost")
        )
        cluster.await_log("early", "connected to localhost")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--slurm-drain", "5"], "--slurm-drain: '5' is not a share of the fleet, such as 5%"),
        (["--slurm-drain", "1"], "--slurm-drain: '1' is not a share"),
        (["--tls-certificate", "absent.pem"], "cannot read absent.pem"),
        (["--tls-key", "key.pem"], "need --tls-certificate"),
        (["--keep-runs", "6m"], "--keep-runs: '6m' is less than a day"),
    ],
)
def test_serve_refuses_bad_settings_before_it_listens(tmp_path, options, complaint):
    where = ["--state", tmp_path / "state", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]

    assert complaint in Cluster(tmp_path).cli("serve", *where, *options, expect=2).stderr


def test_a_collector_that_cannot_write_its_credential_says_so_and_ends(tmp_path):
    (tmp_path / "state" / ".operator.yaml.new").mkdir(parents=True)
    where = ["--state", tmp_path / "state", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]

    assert "cannot write" in Cluster(tmp_path).cli("serve", *where, expect=1).stderr
