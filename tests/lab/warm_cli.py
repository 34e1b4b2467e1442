"""Runs `collector` commands in forks of a process that has done their imports.

The tests give about a thousand commands, and importing takes most of each one's time.
"""

import contextlib
import importlib
import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

# Not `main`, whose defaults come from the environment.
_PRELOAD = (
    "typer",
    "collector.cli.starting",
    "collector.cli.fleet",
    "collector.plans.loader",
    "collector.cli.repair",
)


class WarmCli(contextlib.AbstractContextManager):
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._address = f"{self._folder.name}/socket"
        self._server = None

    def __exit__(self, *_):
        if self._server:
            self._server.communicate()
        self._folder.cleanup()

    def run(self, arguments, environment, folder):
        if self._server is None:
            command = [sys.executable, "-P", __file__, self._address]
            self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert self._server.stdout.readline(), "the server of commands did not start"
        with socket.socket(socket.AF_UNIX) as line, tempfile.TemporaryDirectory() as output:
            line.connect(self._address)
            line.sendall(json.dumps([arguments, environment, str(folder), output]).encode() + b"\n")
            status = line.recv(16)
            stdout, stderr = (Path(output, name).read_text() for name in "12")
        assert status, f"the command died\n{stderr}"
        return subprocess.CompletedProcess(arguments, int(status), stdout, stderr)


class _Command(socketserver.StreamRequestHandler):
    def handle(self):
        arguments, environment, folder, output = json.loads(self.rfile.readline())
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number in (1, 2):
            os.dup2(os.open(f"{output}/{number}", os.O_WRONLY | os.O_CREAT), number)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        sys.argv, status = ["collector", *arguments], 0
        try:
            importlib.import_module("collector.cli.main").main()
        except SystemExit as ending:
            status = int(ending.code or 0)
        except Exception:  # noqa: BLE001 - as the interpreter would
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
        self.wfile.write(b"%d" % status)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


if __name__ == "__main__":
    os.environ |= {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    for name in _PRELOAD:
        importlib.import_module(name)
    server = _Server(sys.argv[1], _Command)
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    print(flush=True)
    server.serve_forever()
