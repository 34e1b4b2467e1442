"""Bundles, built by real pip from a folder of wheels, and the agents that run from them."""

import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import agent
import rackproof
import workloads
from collector.rollout import bundle_archive, bundle_wheels
from collector.rollout.bundle import Bundle, BundleError, build
from collector.rollout.bundle_target import Target
from tests.lab import needs, wheels
from tests.lab.cluster import BIN, PLUGINS, Cluster

MACHINE = os.uname().machine
# The installed wheels may be too new for the default.
GLIBC = os.confstr("CS_GNU_LIBC_VERSION").split()[1]
BARE = {"PATH": "/usr/bin:/bin"}


def wheel(folder, name, version="1", tag="py3-none-any", requires=(), files=None):
    path = folder / f"{name}-{version}-{tag}.whl"
    metadata = [
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
        *map("Requires-Dist: {}".format, requires),
    ]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(metadata) + "\n")
        archive.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        for member, content in (files or {}).items():
            archive.writestr(member, content)
    return path


def unpack(bundle, folder):
    folder.mkdir()
    subprocess.run(["tar", "-xzf", bundle, "-C", folder], check=True)
    return folder


def collector_bundle(*options, path, **how):
    command = [sys.executable, "-P", "-m", "collector", "bundle", "--json", "--glibc", GLIBC, *options]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    return json.loads(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, **how).stdout
    )


@pytest.fixture(autouse=True)
def _no_compression(monkeypatch):
    """It takes most of a build's time. The builds by the command still do it."""
    monkeypatch.setattr(bundle_archive, "_COMPRESSION", 0)


@pytest.fixture(scope="module")
def wheelhouse(tmp_path_factory):
    return wheels.installed(tmp_path_factory.mktemp("wheels"))


@pytest.fixture(scope="module")
def made(tmp_path_factory, wheelhouse):
    """By a collector that has the lab's plug-ins."""
    return collector_bundle("--wheels", wheelhouse, "--out", tmp_path_factory.mktemp("out"), path=[PLUGINS])


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("collector")) as cluster:
        yield cluster.serve()


def join(collector, name, program, *options):
    """With nothing of the tests' environment."""
    environment = ["env", "-i", "PATH=/usr/bin:/bin", "RACKPROOF_AGENT_SETTINGS=/dev/null"]
    identity = ["--state", collector.folder / name, "--name", name, "--join", collector.token()]
    collector.spawn(name, [*environment, program, "run", *identity, "--gpus", "0", *options])
    collector.await_log(name, "connected to")
    [node] = [node for node in collector.json("nodes") if node["name"] == name]
    return node


def test_an_agent_runs_a_plug_in_from_a_bundle_on_a_python_with_nothing_installed(made, collector, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = tmp_path / "bare/bin/python"
    assert subprocess.run(
        [python, "-c", "import grpc"], env=BARE, capture_output=True, check=False
    ).returncode
    folder = unpack(made["path"], tmp_path / "it's $(here)")
    (tmp_path / "link").symlink_to(folder / "bin/rackproof-agent")
    unlinked = subprocess.run([tmp_path / "link"], capture_output=True, text=True, check=False)
    assert unlinked.returncode == 2 and f"Make it a link to Python {wheels.PYTHON}" in unlinked.stderr
    (folder / "python").symlink_to(python)

    node = join(collector, "bare", tmp_path / "link")
    run = collector.run("insider", "--nodes", "bare")

    assert node["version"] == made["agent_version"] == f"{made['version']}+{made['id']}"
    collector.cli("artifacts", run["id"], "--out", tmp_path / "artifacts", expect=0)
    environment = json.loads(next((tmp_path / "artifacts").rglob("seen.json")).read_text())["environment"]
    assert [name for name, value in environment.items() if str(folder) in value] == []
    assert not any((folder / "lib" / name).exists() for name in ("collector", "numpy", "asyncssh"))


def test_an_agent_runs_on_the_interpreter_that_its_bundle_carries(wheelhouse, collector, tmp_path):
    # Debian's is linked statically, so it can be moved as python-build-standalone's can.
    name = f"python{wheels.PYTHON}"
    if not (Path("/usr/bin", name).exists() and Path("/usr/lib", name, "sqlite3").exists()):
        pytest.skip(f"needs Debian's {name}")
    with tarfile.open(tmp_path / "python.tar", "w") as archive:
        archive.add(f"/usr/bin/{name}", f"python/bin/{name}")
        archive.add(f"/usr/lib/{name}", f"python/lib/{name}", filter=without_bulk)
    entry_points = "[rackproof.workloads]\nscripted = faults:SCRIPTED\n"
    files = {
        "faults.py": (PLUGINS / "faults.py").read_text(),
        "mine-1.dist-info/entry_points.txt": entry_points,
    }
    plugin = wheel(tmp_path, "mine", files=files)

    built = build(
        tmp_path, interpreter=tmp_path / "python.tar", wheels=wheelhouse, glibc=GLIBC, plugins=[plugin]
    )
    folder = unpack(built.path, tmp_path / "unpacked")
    node = join(collector, "carried", folder / "bin/rackproof-agent")

    assert built == Bundle.read(built.path) and built.carries_interpreter and built.plugins == ["mine"]
    assert node["version"] == built.agent_version
    assert collector.run("scripted", "--nodes", "carried")["verdict"] == "pass"
    maps = Path(f"/proc/{collector.processes['carried'].pid}/maps").read_text()
    assert f"{folder}/interpreter/lib/{name}/lib-dynload/_sqlite3" in maps and f"/usr/lib/{name}" not in maps


def without_bulk(member):
    return None if Path(member.name).name.startswith(("__pycache__", "config-", "test")) else member


def test_a_copy_installed_elsewhere_at_another_time_makes_the_same_bytes(made, wheelhouse, tmp_path):
    installed = tmp_path / "site-packages"
    for package in (agent, rackproof, workloads):
        shutil.copytree(
            package.__path__[0],
            installed / package.__name__,
            copy_function=shutil.copyfile,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    again = collector_bundle("--wheels", wheelhouse, path=[installed, PLUGINS], cwd=tmp_path, umask=0o077)

    assert (tmp_path / again["path"]).read_bytes() == Path(made["path"]).read_bytes()
    assert made["plugins"] == ["ailments", "faults", "insider"]


@pytest.fixture
def small(tmp_path, monkeypatch):
    """Builds with the libraries that are put in `tmp_path`, as if the agent needed only psutil."""
    monkeypatch.setattr(bundle_wheels, "AGENT_NEEDS", {"psutil"})
    return lambda **options: build(tmp_path / "bundle.tar.gz", wheels=tmp_path, **options)


def test_wheels_are_chosen_for_the_nodes_and_not_for_this_machine(small, tmp_path):
    only_there = ["backport; python_version == '3.14'", "windows; sys_platform == 'win32'"]
    wheel(tmp_path, "psutil", "6.0", "cp36-abi3-manylinux2014_aarch64", only_there)
    wheel(tmp_path, "psutil", "6.1", "cp36-abi3-manylinux_2_34_aarch64")
    wheel(tmp_path, "psutil", "6.2", "cp36-abi3-manylinux2014_x86_64")
    wheel(tmp_path, "backport")

    built = small(python="3.14.1", platform="arm64")

    assert built.libraries == {"backport": "1", "psutil": "6.0"}
    assert (built.python, built.platform) == ("3.14", "manylinux_2_28_aarch64")
    folder = unpack(built.path, tmp_path / "unpacked")
    (folder / "python").symlink_to(sys.executable)
    wrong = subprocess.run([folder / "bin/rackproof-agent"], capture_output=True, text=True, check=False)
    assert wrong.returncode == 2 and f"for Python 3.14 on aarch64, not {wheels.PYTHON}" in wrong.stderr


def test_a_missing_wheel_is_named_and_nothing_is_written(small, tmp_path):
    with pytest.raises(
        BundleError, match=rf"No matching distribution found for psutil.* Add it to {tmp_path}"
    ):
        small()
    assert list(tmp_path.iterdir()) == []


def test_a_device_or_a_pipe_is_not_replaced_by_a_bundle(small, tmp_path):
    os.mkfifo(tmp_path / "bundle.tar.gz")
    with pytest.raises(BundleError, match="not a file or a folder"):
        small()


def repack(content, change):
    result = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(content)) as old, tarfile.open(fileobj=result, mode="w") as new:
        for member in old:
            if changed := change(member, old.extractfile(member).read() if member.isfile() else b""):
                member.size = len(changed[0])
                new.addfile(member, io.BytesIO(changed[0]))
    return gzip.compress(result.getvalue(), 0)


def test_a_damaged_bundle_is_refused(small, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_wheels, "fetch", lambda *_: [])
    good = small().path.read_bytes()

    def edit(name, old, new):
        return repack(good, lambda member, data: [data.replace(old, new) if member.name == name else data])

    def escape(member, data):
        member.name = member.name.replace("bin/", "../")
        return [data]

    path = tmp_path / "copy"
    path.write_bytes(edit("none", b"", b""))
    assert Bundle.read(path).python == wheels.PYTHON
    for content, cause in [
        (good[: len(good) // 2], "cut short"),
        (good[:-4], "cut short"),
        (good[:9000] + bytes([good[9000] ^ 1]) + good[9001:], "damaged"),
        (b"", "damaged or is not a bundle"),
        (b"<html>404</html>", "damaged or is not a bundle"),
        (edit("lib/agent/cli.py", b"import", b"impost"), "does not match its id"),
        (edit("bundle.json", MACHINE.encode(), b"riscv64"), "does not match its id"),
        (edit("bundle.json", b"{", b"["), "does not match its id"),
        (edit("bundle.json", b"{", b"[" * 100_000), "does not match its id"),
        (edit("bundle.json", b'"format": 1', b'"format": ' + b"9" * 5000), "does not match its id"),
        (edit("bundle.json", b'"format": 1', b'"format": 2'), "from a newer Rackproof"),
        (repack(good, lambda member, data: member.name != "lib/agent/link.py" and [data]), "does not match"),
        (repack(good, lambda member, data: member.name != "bundle.json" and [data]), "has no bundle.json"),
        (repack(good, escape), "not a plain file inside it"),
    ]:
        path.write_bytes(content)
        with pytest.raises(BundleError, match=cause):
            Bundle.read(path)
    checked = subprocess.run([BIN / "collector", "bundle", "--check", path], capture_output=True, check=False)
    assert checked.returncode == 2 and b"Copy it again" in checked.stderr


def test_what_cannot_work_on_the_nodes_is_refused_before_anything_is_fetched(tmp_path):
    needs.programs("gcc")
    home = tmp_path / "python"
    (home / "lib/python3.12").mkdir(parents=True)
    (home / "bin").mkdir()
    (home / "lib/python3.12/os.py").touch()
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    (tmp_path / "venv").mkdir()
    (tmp_path / "venv/pyvenv.cfg").touch()

    def refused(cause, **options):
        with pytest.raises(BundleError, match=cause):
            build(tmp_path / "out", wheels=tmp_path / "none", **options)

    def link(*options):
        subprocess.run(["gcc", tmp_path / "empty.c", *options], check=True)

    link("-shared", "-o", home / "lib/libpython3.12.so")
    program = ["-o", home / "bin/python3.12", f"-L{home}/lib", "-Wl,--no-as-needed", "-lpython3.12"]
    link(*program, f"-Wl,-rpath,{home}/lib")
    refused("cannot be moved", interpreter=home)
    link(*program, "-Wl,-rpath,$ORIGIN/../lib")
    refused("is not a folder of wheels", interpreter=home)
    refused("is Python 3.12 for .* not 3.13", interpreter=home, python="3.13")
    (home / "lib/libpython3.12.so.1.0").write_bytes(b"\0GLIBC_2.2.5\0GLIBC_2.99\0")
    refused("needs glibc 2.99", interpreter=home, glibc="2.28")
    refused("a virtual environment", interpreter=tmp_path / "venv")
    refused("not a sound tar archive", interpreter=tmp_path / "empty.c")
    refused("No such file", interpreter=tmp_path / "missing")
    refused("needs Python 3.11 or newer, not 3.9", python="3.9")
    refused("not a platform", platform="ppc64le")
    refused("not a glibc version", glibc="2.5")
    refused("is not a wheel", plugins=[tmp_path / "empty.c"])
    refused("is not for Python", plugins=[wheel(tmp_path, "mine", tag="cp39-cp39-win_amd64")])
    refused("lies outside it", plugins=[wheel(tmp_path, "mine", files={"../up.py": ""})])


def test_a_platform_may_be_written_as_a_wheel_tag():
    assert Target.parse("cp312", "manylinux_2_17_x86_64") == Target("3.12", "x86_64", "2.17")
