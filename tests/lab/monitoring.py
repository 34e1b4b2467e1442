"""Real Prometheus and Alertmanager, and a webhook. Each runs beside a collector, and ends with it."""

import json
import re
import sys
import urllib.parse

from tests.lab import needs
from tests.lab.cluster import wait_for

_WEBHOOK = """
import http.server, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with open(sys.argv[1], "ab") as record:
            record.write(body.strip() + b"\\n")
        self.send_response(200)
        self.end_headers()

server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(f'msg="Listening on" address=127.0.0.1:{server.server_port}', flush=True)
server.serve_forever()
"""


class _Server:
    def __init__(self, cluster, name, command):
        self._cluster, self._name = cluster, name
        cluster.spawn(name, [*cluster.prefix, *command])
        cluster.await_log(name, '"Listening on" address=')
        self.address = re.search(r'"Listening on" address=(\S+)', cluster.log(name))[1]

    def _await_ready(self):
        wait_for(lambda: self._cluster.get(f"http://{self.address}/-/ready"), f"ready {self._name}")

    def _get(self, path, **parameters):
        answer = self._cluster.get(f"http://{self.address}{path}?{urllib.parse.urlencode(parameters)}")
        assert answer, f"{self._name} refused {path} {parameters}"
        return json.loads(answer)

    def stop(self):
        """For a cluster that outlives the test."""
        self._cluster.kill(self._name)


class Prometheus(_Server):
    def __init__(self, cluster, config=None, options=()):
        """Without a `config` file, it scrapes the collector every second as the job `rackproof`."""
        needs.programs("prometheus")
        if config is None:
            job = {"job_name": "rackproof", "static_configs": [{"targets": [cluster.http]}]}
            config = cluster.folder / "prometheus.yml"
            config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
        paths = [f"--config.file={config}", f"--storage.tsdb.path={cluster.folder}/prometheus-data"]
        super().__init__(
            cluster, "prometheus", ["prometheus", *paths, "--web.listen-address=127.0.0.1:0", *options]
        )
        self._await_ready()

    def api(self, path, **parameters):
        return self._get(f"/api/v1/{path}", **parameters)["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]


class Alertmanager(_Server):
    def __init__(self, cluster, config):
        needs.programs("prometheus-alertmanager")
        options = [
            f"--config.file={config}",
            f"--storage.path={cluster.folder}/alertmanager-data",
            "--web.listen-address=127.0.0.1:0",
            "--cluster.listen-address=",
        ]
        super().__init__(cluster, "alertmanager", ["prometheus-alertmanager", *options])
        self._await_ready()

    def alerts(self):
        return self._get("/api/v2/alerts")


class Webhook(_Server):
    def __init__(self, cluster):
        self._record = cluster.folder / "webhook.jsonl"
        self._record.write_text("")
        super().__init__(cluster, "webhook", [sys.executable, "-c", _WEBHOOK, self._record])
        self.url = f"http://{self.address}/alerts"

    def notifications(self):
        return [json.loads(line) for line in self._record.read_text().split("\n")[:-1]]
