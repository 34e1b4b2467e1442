"""A real PostgreSQL server on a socket in a folder of its own, which any network namespace can reach."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.lab import needs
from tests.lab.cluster import wait_for

_NOBODY = 65534


class Server(contextlib.AbstractContextManager):
    def __init__(self):
        debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
        program = str(debians[-1]) if debians else "postgres"
        needs.programs(program)
        self._bin = Path(shutil.which(program)).resolve().parent
        # It refuses to run as root.
        self._as = {} if os.geteuid() else {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
        self._process, self._urls, self._numbers = None, {}, itertools.count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        if self._as:
            os.chown(self.folder, _NOBODY, _NOBODY)
        options = ["--username=rackproof", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        command = [self._bin / "initdb", "data", *options]
        subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, check=True, **self._as)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        command = [self._bin / "postgres", "-D", "data", "-k", self.folder, "-h", "", "-c", "fsync=off"]
        with log.open("w") as file:
            self._process = subprocess.Popen(command, cwd=self.folder, stderr=file, **self._as)
        wait_for(lambda: "ready to accept" in log.read_text() or self._process.poll(), "PostgreSQL")
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        """As in a crash: it recovers from its log at the next start."""
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGQUIT)
        self._process.wait(60)

    def url(self, database="postgres"):
        return f"postgresql://rackproof@/{database}?host={self.folder}"

    def execute(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def url_for(self, key):
        """An empty store, and the same one again for the same key. A schema is the quickest to make."""
        if key not in self._urls:
            schema = f"store{next(self._numbers)}"
            self.execute(f"CREATE SCHEMA {schema}")
            self._urls[key] = f"{self.url()}&options=-csearch_path%3D{schema}"
        return self._urls[key]
