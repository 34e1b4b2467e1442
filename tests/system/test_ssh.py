"""The pool and `collector exec`, against real sshd and real sudo on loopback."""

import asyncio
import collections
import dataclasses
import json
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from collector.cli.main import main
from collector.ssh import host_keys
from collector.ssh.hosts import Host
from collector.ssh.pool import Options, Pool, SshError, TimedOut
from tests.lab import needs
from tests.lab.cluster import BIN, is_alive, wait_for
from tests.lab.sshd import PASSWORD, Sshd, make_key

AWKWARD = [
    *("a b", "", "it's", '"', "\\", "a\\\nb\n", "$(touch pwned)", "`touch pwned`", "; touch pwned", "!!"),
    *("*", "~", "$HOME", "{a,b}", "-n", "%h", "#", "é→", "\t\r", "'\"$newline\"'"),
]


@dataclasses.dataclass
class Site:
    """Every gpu* is the one sshd `node`, and no name is ever looked up."""

    folder: Path
    key: Path
    node: Sshd
    bastion: Sshd

    def config(self, extra=""):
        known = self.folder / "known hosts"
        if not known.exists():
            known.write_text(self.node.known_hosts_line + self.bastion.known_hosts_line)
        (self.folder / "config").write_text(
            f"{extra}\nHost bastion\n Port {self.bastion.port}\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.node.port}\n User free\n IdentityAgent none\n"
            f' IdentityFile /missing\n IdentityFile "{self.key}"\n UserKnownHostsFile "{known}"\n'
        )
        return self.folder / "config"

    def each(self, hosts, function, config="", **options):
        async def run():
            async with Pool(Options(ssh_config=self.config(config), **options)) as pool:
                return list((await pool.each(hosts, function)).values())

        return asyncio.run(run())

    def run(self, argv, *, user=None, config="", options=None, **how):
        hosts = [Host("gpu1", user=user)]
        return self.each(hosts, lambda remote: remote.run(argv, **how), config, **options or {})[0]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    key = make_key(folder / "key")
    with Sshd(folder / "node", key) as node, Sshd(folder / "bastion", key) as bastion:
        yield key, node, bastion


@pytest.fixture
def site(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return Site(tmp_path, *servers)


@pytest.fixture
def collector_exec(site, monkeypatch, capsys):
    def run(*arguments, config="", expect=0):
        command = ["collector", "exec", "--ssh-config", site.config(config), *arguments]
        monkeypatch.setattr(sys, "argv", [*map(str, command)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capsys.readouterr()
        assert ending.value.code == expect, printed
        return printed

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def gpus(count):
    return [Host(f"gpu{n}") for n in range(1, count + 1)]


def true(remote):
    return remote.run(["true"])


def test_fifty_targets_share_one_connection_to_the_jump_host(site, collector_exec):
    def counts():
        return [server.count(words) for server in (site.bastion, site.node) for words in said]

    said = ("Connection from", "Accepted publickey", "drop connection")
    before = counts()
    printed = collector_exec("gpu[01-50]", "--jump", "bastion", "--", "echo", "hello")

    assert printed.out == "gpu[01-50] (50 hosts)\n  hello\n" and printed.err == "50 ok\n"
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 0, 50, 50, 0]


def test_a_chain_in_the_ssh_config_is_shared_and_connections_last(site):
    async def twice(remote):
        return [(await remote.run(["printenv", "SSH_CONNECTION"])).stdout for _ in range(2)]

    before = site.bastion.count("Accepted publickey")
    chain = f"Host inner\n Port {site.bastion.port}\nHost *\n ProxyJump bastion,plain@inner"
    seen = site.each(gpus(3), twice, chain)

    assert site.bastion.count("Accepted publickey") - before == 2
    assert site.bastion.count("Accepted publickey for plain") == 1
    assert [len(set(pair)) for pair in seen] == [1, 1, 1] and len({pair[0] for pair in seen}) == 3


def test_a_jump_host_is_not_left_carrying_more_connections_than_it_has_files_for(site, monkeypatch):
    monkeypatch.setattr("collector.ssh.pool._MOST_KEPT", 3)

    async def ports():
        async with Pool(Options(ssh_config=site.config(), jump=(Host("bastion"),))) as pool:
            for host in gpus(3) * 2:
                seen[host.name].add((await (await pool.connect(host)).run(["printenv", "SSH_CLIENT"])).stdout)
                pool.rest(host)

    seen, before = collections.defaultdict(set), site.bastion.count("Accepted publickey")
    asyncio.run(ports())

    assert [len(each) for each in seen.values()] == [1, 1, 2]
    assert site.bastion.count("Accepted publickey") - before == 1


def test_a_lost_jump_host_is_dialled_again_and_no_command_is_repeated(site):
    async def cut(remote):
        command = asyncio.create_task(
            remote.run(["sh", "-c", "echo once >>cut; cat"], stdin=Path("/dev/zero"), limit=0)
        )
        while not site.node.path("/run/home/free/cut").exists():
            await asyncio.sleep(0.01)
        site.bastion.drop_connections()
        with pytest.raises(SshError, match="connection was lost during the command"):
            await command
        return await remote.run(["cat", "cut"])

    assert site.each(gpus(1), cut, jump=(Host("bastion"),))[0].stdout == "once\n"


def test_a_jump_host_that_refuses_is_tried_once_and_named(site):
    before = site.bastion.count("Connection from")
    errors = site.each(gpus(6), true, jump=(Host("bastion", user="nobody"),), parallel=2)

    assert {str(error) for error in errors} == {
        "jump host bastion: the login as nobody was refused. Check --user and --identity."
    }
    assert site.bastion.count("Connection from") - before == 1


def test_a_jump_host_may_ask_for_a_code_and_asks_once(site):
    asked = []
    two_factors = ("UsePAM yes", "KbdInteractiveAuthentication yes")
    two_factors += ("AuthenticationMethods publickey,keyboard-interactive",)
    with Sshd(site.folder / "gate", site.key, *two_factors) as gate:
        results = site.each(
            gpus(3),
            true,
            jump=(Host("gate", port=gate.port),),
            accept_new_host_keys=True,
            ask=lambda prompt: asked.append(prompt) or PASSWORD,
        )
    assert [result.status for result in results] == [0, 0, 0] and asked == ["(free@gate) Password: "]


def test_a_new_host_key_needs_the_flag_and_is_recorded_as_ssh_would(site, collector_exec):
    needs.programs("ssh")
    known = site.folder / "known hosts"
    known.write_text("nonsense\n# no newline follows")

    assert host_keys.UNKNOWN in collector_exec("gpu[1-3]", "true", expect=4).out
    collector_exec("gpu[1-3]", "--accept-new-host-keys", "true")

    assert known.read_text() == f"nonsense\n# no newline follows\n{site.node.known_hosts_line}"
    subprocess.run(["ssh", "-F", site.config(), "-oBatchMode=yes", "-q", "gpu1", "true"], check=True)
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", known], capture_output=True, check=False)
    assert site.run(["true"]).status == 0


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
@pytest.mark.parametrize("changed", ["node", "bastion"])
def test_a_changed_host_key_is_refused_even_with_the_flag(site, collector_exec, kind, changed):
    server, other = (site.node, site.bastion) if changed == "node" else (site.bastion, site.node)
    old = make_key(site.folder / "old", kind).with_suffix(".pub").read_text()
    known = site.folder / "known hosts"
    known.write_text(recorded := f"[127.0.0.1]:{server.port} {old}{other.known_hosts_line}")
    logins = server.count("Accepted publickey")

    printed = collector_exec("gpu[1-2]", "--jump=bastion", "--accept-new-host-keys", "true", expect=4)

    where = "jump host bastion: " if changed == "bastion" else ""
    assert printed.out == f"gpu[1-2] (2 hosts): {where}{host_keys.CHANGED}\n"
    assert known.read_text() == recorded and server.count("Accepted publickey") == logins


def test_a_revoked_key_is_refused_and_an_authority_is_trusted(site):
    needs.programs("ssh-keygen")
    known, authority = site.folder / "known hosts", make_key(site.folder / "authority")
    known.write_text(f"@revoked {site.node.known_hosts_line}")
    assert str(site.run(["true"], options={"accept_new_host_keys": True})) == host_keys.REVOKED

    signed = make_key(site.folder / "signed")
    sign = ["ssh-keygen", "-qs", authority, "-hI", "host", "-n", "127.0.0.1", f"{signed}.pub"]
    subprocess.run(sign, check=True)
    known.write_text(f"@cert-authority 127.0.0.* {authority.with_suffix('.pub').read_text()}")
    settings = (f"HostKey {signed}", f"HostCertificate {signed}-cert.pub")
    with Sshd(site.folder / "certified", site.key, *settings) as certified:
        assert site.run(["true"], options={"port": certified.port}).status == 0


@pytest.mark.parametrize(
    ("user", "sudo"), [("bash", False), ("tcsh", False), ("fish", False), ("tcsh", True), ("seated", True)]
)
def test_arguments_and_paths_stay_text_under_any_login_shell(site, user, sudo):
    needs.programs(*{user} & {"tcsh", "fish"})
    upload = site.folder / "$(touch pwned); 'x'"
    upload.write_bytes(content := bytes(range(256)) * 12_000)
    target = f"{sudo} `touch pwned`; $x\n'"

    async def use(remote):
        printed = await remote.run(["printf", "%s\\0", *AWKWARD], sudo=sudo)
        return printed, await remote.run(["dd", f"of={target}", "status=none"], stdin=upload, sudo=sudo)

    [(printed, copied)] = site.each([Host("gpu1", user=user)], use, sudo_password=lambda: PASSWORD)

    assert (printed.status, printed.stdout.split("\0")[:-1], printed.stderr) == (0, AWKWARD, "")
    home = site.node.path(f"/run/home/{user}")
    assert copied.status == 0 and (home / target).read_bytes() == content
    assert (home / target).stat().st_uid == (0 if sudo else home.stat().st_uid)
    assert not (home / "pwned").exists()


@pytest.mark.parametrize("name", ["gpu1;touch${IFS}pwned", "$(touch pwned)", "`touch pwned`", "a|b", "a'b"])
def test_a_host_name_with_shell_characters_reaches_no_shell(site, collector_exec, monkeypatch, name):
    monkeypatch.chdir(site.folder)
    config = "Host *\n ProxyCommand sh -c 'touch proxied; echo %h'"
    for arguments in ([name], ["gpu1", "--jump", name]):
        assert "is not a host name" in collector_exec(*arguments, "true", config=config, expect=2).err
    assert [path.name for path in site.folder.glob("p*")] == []


def test_a_proxy_command_is_used(site):
    needs.programs("ssh")
    before = site.bastion.count("Accepted publickey")
    proxy = f"Host gpu*\n ProxyCommand ssh -q -F {site.config()} -W %h:%p bastion"
    assert site.run(["true"], config=proxy).status == 0
    assert site.bastion.count("Accepted publickey") - before == 1


def test_a_key_with_a_passphrase_comes_from_the_agent_however_many_it_holds(site, monkeypatch):
    needs.programs("ssh-agent", "ssh-add", "ssh-keygen")
    locked = Path(shutil.copy(site.key, site.folder / "locked"))
    shutil.copy(f"{site.key}.pub", f"{locked}.pub")
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-N", "secret", "-f", locked], check=True)
    assert f"Unlock {locked} with ssh-add" in str(site.run(["true"], options={"identity": locked}))

    monkeypatch.chdir(site.folder)  # A socket's path must be short.
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
    with subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            others = [make_key(site.folder / f"other{n}") for n in range(7)]
            subprocess.run(["ssh-add", "-q", *others, site.key], check=True)
            config = "IdentityAgent agent"
            assert "too many wrong keys" in str(site.run(["true"], config=config))
            assert site.run(["true"], config=config, options={"identity": locked}).status == 0
        finally:
            agent.terminate()


def test_the_sudo_password_is_asked_once_and_only_sudo_sees_it(site):
    asked = []
    users = ["asked", "seated", "free", "root", "asked"]
    hosts = [Host(f"gpu{n}", user=user) for n, user in enumerate(users)]
    script = 'id -u; echo "${SUDO_USER-none}"; cat; env >&2; cat /run/sudo.log >&2'

    results = site.each(
        hosts,
        lambda remote: remote.run(["sh", "-c", script], stdin=b"input", sudo=True),
        sudo_password=lambda: asked.append(1) or PASSWORD,
    )

    assert [result.stdout for result in results] == [
        f"0\n{user}\ninput".replace("root", "none") for user in users
    ]
    assert asked == [1] and not any("sesame" in result.stderr for result in results)
    assert "SUDO_USER-none" in site.node.path("/run/sudo.log").read_text()  # The audit log has the command.


def test_a_wrong_password_is_not_tried_on_every_host(site):
    def failures():
        return site.node.path("/run/sudo.log").read_text().count("incorrect password")

    hosts = [Host(f"gpu{n}", user="asked") for n in range(5)] + [Host("gpu9")]
    *errors, result = site.each(
        hosts, lambda remote: remote.run(["true"], sudo=True), sudo_password=lambda: "wrong"
    )

    assert {str(error) for error in errors} == {"sudo refused the password. Check it, and try again."}
    assert result.status == 0
    wait_for(lambda: failures() >= 2, "sudo's log")
    assert failures() == 2


@pytest.mark.parametrize(
    ("user", "password", "cause"),
    [
        ("asked", None, "sudo needs a password"),
        ("plain", PASSWORD, "may not run commands with sudo"),
        ("barred", None, "could not start: This account is currently not available"),
    ],
)
def test_a_command_that_cannot_start_says_why(site, user, password, cause):
    error = site.run(["true"], user=user, sudo=True, options={"sudo_password": lambda: password})
    assert isinstance(error, SshError) and cause in str(error)


@pytest.mark.parametrize("user", ["free", "seated"])
def test_a_timeout_ends_the_command_and_its_children_under_sudo(site, user):
    pids = site.node.path(f"/run/home/{user}/pids")
    script = "sleep 600 & echo $$ $! >pids; echo begun; wait"
    options = {"sudo_password": lambda: PASSWORD}
    error = site.run(["sh", "-c", script], user=user, sudo=True, timeout=2, options=options)

    assert isinstance(error, TimedOut) and error.result.stdout == "begun\n"
    wait_for(lambda: not any(is_alive(int(pid)) for pid in pids.read_text().split()), "end of the command")
    assert site.run(["sh", "-c", "exit 124"], timeout=600).status == 124


def test_a_busy_sshd_is_tried_again_and_a_silent_one_given_up_on(site):
    async def through_the_crowd(server, crowd):
        async with Pool(
            Options(ssh_config=site.config(), port=server.port, accept_new_host_keys=True)
        ) as pool:
            connecting = asyncio.create_task(pool.connect(Host("gpu1")))
            while not (server.count("MaxStartups") or connecting.done()):
                await asyncio.sleep(0.01)
            crowd.close()
            return await true(await connecting)

    with (
        Sshd(site.folder / "busy", site.key, "MaxStartups 1") as busy,
        socket.create_connection(("127.0.0.1", busy.port)) as crowd,
    ):
        crowd.recv(1)
        assert asyncio.run(through_the_crowd(busy, crowd)).status == 0 and busy.count("MaxStartups")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        error = site.run(["true"], options={"port": silent.getsockname()[1], "connect_timeout": 0.1})
    assert str(error).startswith("no answer in 0.1 s")


def test_only_so_many_hosts_are_visited_at_once_and_a_bug_stops_no_other(site):
    inside, most, done = set(), [], []

    async def visit(remote):
        inside.add(remote)
        most.append(len(inside))
        await true(remote)
        inside.remove(remote)
        done.append(1 / (remote.host.name != "gpu1"))

    with pytest.raises(ZeroDivisionError):
        site.each(gpus(5), visit, parallel=2)
    assert max(most) <= 2 and len(done) == 4


def test_exec_folds_answers_and_exits_by_the_worst(site, collector_exec, closed_port):
    config = f"Host gpu4\n User plain\nHost down*\n Port {closed_port}"
    script = "id -un; printf '\\033]0;title\\007\\033[2J\\rgpu9: ok\\n'; "
    script += "[ $USER = free ] || { echo no >&2; exit 7; }"

    printed = collector_exec("gpu[1-4],down[1-2]", "--shell", "--", script, config=config, expect=1)

    assert printed.out.splitlines() == [
        *("gpu[1-3] (3 hosts)", "  free", "  ]0;title[2Jgpu9: ok"),
        *("gpu4: exit 7", "  plain", "  ]0;title[2Jgpu9: ok", "  stderr: no"),
        "down[1-2] (2 hosts): the connection was refused. Check that sshd runs, and on which port.",
    ]
    assert printed.err == "3 ok, 1 failed, 2 with no result\n"

    (site.folder / "input").write_text("é\n")
    (site.folder / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    options = ["--stdin", site.folder / "input", "--sudo", "--sudo-password-file", site.folder / "password"]
    printed = collector_exec("asked@gpu1,down1", *options, "--json", "cat", config=config, expect=3)
    reached, down = json.loads(printed.out)["groups"]
    assert (reached["hosts"], reached["status"], reached["stdout"]) == (["gpu1"], 0, "é\n")
    assert (down["range"], down["outcome"], down["status"]) == ("down1", "no result", None)


def test_exec_explains_common_slips(collector_exec):
    assert collector_exec("gpu1", "--", "ulimit", "-c").out.startswith("gpu1\n  ")
    assert "add --shell" in collector_exec("gpu1", "ls | wc", expect=1).err
    assert "options first" in collector_exec("gpu1", "systemctl", "--user", "status", expect=2).err
    assert "--timeout" in collector_exec("gpu1", "--timeout=soon", "true", expect=2).err
    assert "cannot read /missing" in collector_exec("gpu1", "--identity=/missing", "true", expect=2).err
    assert "cannot read ~no-one/k" in collector_exec("gpu1", "--identity=~no-one/k", "true", expect=2).err
    assert "line 1" in collector_exec("gpu1", "true", config="Port twenty", expect=2).err


def test_the_manuals_line_installs_the_health_check(site, collector_exec, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    [line] = [line for line in Path("docs/slurm-drains.md").read_text().splitlines() if "--stdin" in line]
    _, _, _, *arguments = shlex.split(line.replace("/usr/local/sbin/", "/run/"))

    collector_exec("gpu1", *arguments)

    installed = site.node.path("/run/rackproof-health-check")
    assert installed.read_bytes() == Path("deploy/slurm/rackproof-health-check").read_bytes()
    assert (installed.stat().st_uid, installed.stat().st_mode & 0o7777) == (0, 0o755)


def test_exec_keeps_little_of_a_flood_and_still_tells_hosts_apart(collector_exec):
    arguments = ["gpu[1-2],plain@gpu3", "--max-output=1KiB", "--json", "--shell"]
    tracemalloc.start()
    try:
        printed = collector_exec(*arguments, "head -c 24000000 /dev/zero; id -un")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    seen = [(g["range"], len(g["stdout"]), g["dropped_bytes"]) for g in json.loads(printed.out)["groups"]]
    assert seen == [("gpu[1-2]", 1024, 24_000_005 - 1024), ("gpu3", 1024, 24_000_006 - 1024)]
    assert peak < 20_000_000


def test_ctrl_c_stops_the_commands_and_prints_what_has_finished(site):
    pid = site.node.path("/run/home/free/waiting")
    script = '[ "$SUDO_USER" = free ] || exit 0; echo $$ >new; mv new waiting; exec sleep 600'
    command = [BIN / "collector", "exec", "--ssh-config", site.config(), "--parallel=1", "--sudo", "--shell"]
    with subprocess.Popen([*command, "root@gpu1,gpu[2-3]", script], stdout=subprocess.PIPE, text=True) as run:
        wait_for(pid.exists, "command")
        run.send_signal(signal.SIGINT)
        assert run.communicate()[0] == "gpu1\ngpu[2-3] (2 hosts): interrupted before it finished.\n"
    assert run.returncode == 130
    wait_for(lambda: not is_alive(int(pid.read_text())), "end of the command")
