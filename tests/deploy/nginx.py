"""Real nginx on a written rackproof.conf, in which only the addresses of nginx and Grafana are changed."""

import contextlib
import shutil
import socket
import ssl
import subprocess

from tests.lab import needs
from tests.lab.cluster import wait_for
from workloads.ib.process import held_port

# One process, so that it stays the user who can read the test's folder.
_MAIN = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include rackproof.conf;
    server { listen 127.0.0.1:80 default_server; }
}
"""


class Nginx(contextlib.AbstractContextManager):
    def __init__(self, folder, config, grafana_port):
        needs.programs("nginx")
        folder.mkdir()
        self._folder, self._stack = folder, contextlib.ExitStack()
        self.http, self.https = (self._stack.enter_context(held_port()) for _ in range(2))
        for name, text in {"nginx.conf": _MAIN, "rackproof.conf": config}.items():
            for old, new in {
                "listen 127.0.0.1:80 ": f"listen 127.0.0.1:{self.http} ",
                "listen 80;": f"listen 127.0.0.1:{self.http};",
                "listen 443 ": f"listen 127.0.0.1:{self.https} ",
                "listen [::]": "# ",
                "127.0.0.1:3000;": f"127.0.0.1:{grafana_port};",
            }.items():
                text = text.replace(old, new)
            (folder / name).write_text(text)
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        self.command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]

    def __enter__(self):
        pid = self._folder / "nginx.pid"
        process = self._stack.enter_context(subprocess.Popen(self.command))
        self._stack.callback(process.terminate)
        wait_for(lambda: pid.exists() or process.poll() is not None, "nginx")
        assert process.poll() is None
        return self

    def __exit__(self, *_):
        self._stack.close()

    def connect(self, domain, trusted):
        """Over TLS, with a certificate that must be for `domain`."""
        line = socket.create_connection(("127.0.0.1", self.https), timeout=60)
        return ssl.create_default_context(cafile=trusted).wrap_socket(line, server_hostname=domain)
