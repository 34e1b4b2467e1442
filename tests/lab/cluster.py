"""A collector and agents, started and driven through the installed commands as an operator would."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
PLUGINS = Path(__file__).with_name("plugins")
_FETCH = """
import sys, urllib.request as request
sys.stdout.buffer.write(request.build_opener(request.ProxyHandler({})).open(sys.argv[1]).read())
"""


def wait_for(condition, what, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"no {what} in {timeout} s"
        time.sleep(0.05)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def verdicts(run):
    return {node["name"]: node["verdict"] for node in run["nodes"]}


def reasons(run, name):
    return " | ".join(next(node["reasons"] for node in run["nodes"] if node["name"] == name))


def values(run, metric, **labels):
    wanted = {name: str(value) for name, value in labels.items()}
    return [
        m["value"]
        for m in run["measurements"]
        if m["metric"] == metric and wanted.items() <= m["labels"].items()
    ]


class Cluster(contextlib.AbstractContextManager):
    warm_cli = None
    """The tests set it. Benchmarks time the installed command."""
    postgres = None
    """A server for the collector to use instead of SQLite. The tests set it."""

    def __init__(self, folder, *, host="127.0.0.1", prefix=(), patience=60):
        """`prefix` puts the collector and its command line in a network namespace."""
        self.folder, self.prefix, self.patience = Path(folder), list(prefix), patience
        self.config = self.folder / "collector" / "operator.yaml"
        self.address, self.http = f"{host}:0", "127.0.0.1:0"
        self.processes = {}
        self.environment = {**os.environ, "PYTHONPATH": str(PLUGINS), "RACKPROOF_CONFIG": str(self.config)}
        self.environment |= {f"RACKPROOF_{name}_SETTINGS": os.devnull for name in ("AGENT", "COLLECTOR")}

    def __exit__(self, *_):
        for process in self.processes.values():
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self.processes.values():
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                raise

    def spawn(self, name, command, environment=None):
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, env=self.environment | (environment or {}), cwd=self.folder
            )
        return self.processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def await_log(self, name, text):
        def has_said_it():
            said = text in self.log(name)
            assert said or self.processes[name].poll() is None, self.log(name)
            return said

        wait_for(has_said_it, f"{text!r} from {name}", self.patience)

    def serve(self, *extra):
        """A restart uses the same ports."""
        options = ["--state", self.config.parent, "--listen", self.address, "--http", self.http]
        if self.postgres and not (self.config.parent / "collector.db").exists():
            options += ["--database", self.postgres.url_for(self.folder)]
        self.spawn("collector", [*self.prefix, BIN / "collector", "serve", *options, *extra])
        self.await_log("collector", "credential is in")
        self.address = re.search(r"listening on (\S+);", self.log("collector"))[1]
        self.http = re.search(r"http://(\S+)/metrics", self.log("collector"))[1]
        return self

    def stored(self):
        """All that the collector's database holds, as bytes to search."""
        if not self.postgres:
            return b"".join(path.read_bytes() for path in self.config.parent.glob("collector.db*"))
        dump = "SELECT schema_to_xml(current_schema(), true, false, '')::text"
        return self.postgres.execute(dump, self.postgres.url_for(self.folder))[0][0].encode()

    def token(self, *options):
        return self.cli("token", "create", *options, expect=0).stdout.strip()

    def start_agent(self, name, *options, prefix=(), environment=None, state=None):
        state = state or name
        command = [*prefix, BIN / "rackproof-agent", "run", "--state", self.folder / state, "--name", name]
        # On a machine that has a GPU, several agents could not share it.
        gpus = [] if "--gpus" in options else ["--gpus", "0"]
        return self.spawn(state, [*command, *gpus, *options], environment)

    def join(self, *names, options=(), prefixes=None, environment=None):
        token = self.token()
        for name in names:
            prefix = (prefixes or {}).get(name, ())
            self.start_agent(name, "--join", token, *options, prefix=prefix, environment=environment)
        for name in names:
            self.await_log(name, "connected to")
        return self

    def kill(self, name, number=signal.SIGKILL):
        self.processes[name].send_signal(number)
        return self.processes[name].wait(30)

    def command(self, *arguments):
        return [*self.prefix, BIN / "collector", *map(str, arguments)]

    def cli(self, *arguments, expect=None):
        if self.warm_cli and not self.prefix:
            done = self.warm_cli.run([*map(str, arguments)], self.environment, self.folder)
        else:
            options = {"capture_output": True, "text": True, "env": self.environment, "cwd": self.folder}
            done = subprocess.run(self.command(*arguments), **options, check=False)
        assert "Traceback" not in done.stderr, done.stderr
        assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, expect=0):
        return json.loads(self.cli(*arguments, "--json", expect=expect).stdout)

    def schedule(self, source, *options, expect=0, **parameters):
        settings = [part for name, value in parameters.items() for part in ("--set", f"{name}={value}")]
        return self.json("schedule", source, *options, *settings, expect=expect)

    def run(self, source, *options, expect=0, **parameters):
        return self.schedule(source, "--wait", *options, expect=expect, **parameters)

    def plan(self, text):
        path = self.folder / "plan.yaml"
        path.write_text(text)
        return path

    def show(self, run, *options, expect=None):
        return self.json("show", run["id"], *options, expect=expect)

    def await_measurements(self, run, count=1):
        wait_for(lambda: len(self.show(run)["measurements"]) >= count, f"{count} measurements", self.patience)

    def get(self, url):
        """From the collector's side of the network; None if nothing answers."""
        done = subprocess.run(
            [*self.prefix, sys.executable, "-c", _FETCH, url], capture_output=True, text=True, check=False
        )
        return done.stdout if done.returncode == 0 else None

    def metrics(self):
        return self.get(f"http://{self.http}/metrics")

    def states(self):
        return {node["name"]: node["state"] for node in self.json("nodes")}

    def await_states(self, **wanted):
        wait_for(lambda: wanted.items() <= self.states().items(), f"states {wanted}", self.patience)

    def launchers(self, name):
        return psutil.Process(self.processes[name].pid).children()

    def ranks(self, *names):
        """Every process below these agents' launchers."""
        return [
            rank for name in names for launcher in self.launchers(name) for rank in launcher.children(True)
        ]
