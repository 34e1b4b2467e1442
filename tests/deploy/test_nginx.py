"""`collector monitoring --domain`: real nginx between a client and the real collector."""

import asyncio
import base64
import html
import http.client
import itertools
import os
import re
import shlex
import socket
import ssl
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urldefrag, urljoin

import aiohttp
import pytest
import yaml
from aiohttp import web
from cryptography import x509

from collector.cli import monitoring_nginx
from tests.deploy.nginx import Nginx
from tests.deploy.test_monitoring import load, write
from tests.lab.cluster import Cluster
from tests.web.client import Answer, fetch
from workloads.ib.process import held_port

# Longer than nginx's table of names allows.
DOMAIN = "ec2-203-0-113-25.ap-southeast-2.compute.gpu.example"
CONFIG, OVERRIDE, TLS = "nginx/rackproof.conf", "compose.nginx.yaml", "nginx/tls"


@dataclass
class Site:
    cluster: Cluster
    out: Path
    nginx: Nginx
    grafana_port: int
    printed: str

    def get(self, path, **headers):
        connection = http.client.HTTPConnection(DOMAIN)
        with self.nginx.connect(DOMAIN, self.out / TLS / "fullchain.pem") as connection.sock:
            connection.request("GET", path, headers={"Host": DOMAIN, **headers})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get_plain(self, path):
        return fetch(f"127.0.0.1:{self.nginx.http}", path, {"Host": DOMAIN})

    def login(self):
        secret = yaml.safe_load(self.cluster.token("--role", "viewer"))["secret"]
        return {"Authorization": "Basic " + base64.b64encode(f"me:{secret}".encode()).decode()}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    out = folder / """my "site's" \\n; {rackproof.example} #é"""
    with Cluster(folder) as cluster, held_port() as grafana_port:
        cluster.serve().join("n1").run("scripted")
        options = ["--domain", DOMAIN, "--nginx", "host", "--target", cluster.http]
        printed = cluster.cli("monitoring", "--out", out, *options, expect=0).stdout
        with Nginx(folder / "run", (out / CONFIG).read_text(), grafana_port) as nginx:
            yield Site(cluster, out, nginx, grafana_port, printed)
        assert "Traceback" not in cluster.log("collector")


@pytest.fixture
def site(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def names_in(chain):
    certificate = x509.load_pem_x509_certificate(chain.read_bytes())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


def test_every_link_and_asset_of_the_fleet_page_works_over_tls(served):
    login, seen = served.login(), {}
    waiting = {"/fleet", "/fleet/nodes?name=n1", "/fleet/runs/"}
    while waiting:
        path = waiting.pop()
        answer = seen[path] = served.get(path, **login)
        assert answer.status in (200, 301, 302), path
        links = re.findall(r'(?:href|src)="([^"]*)"', answer.body.decode()) if answer.status == 200 else []
        for link in links + answer.headers.get_all("Location", []):
            target = urldefrag(urljoin(path, html.unescape(link))).url
            assert target.startswith("/fleet/"), f"{path} leads to {link}"
            waiting |= {target} - seen.keys()

    assert "n1" in seen["/fleet/"].text
    assert {"/fleet/nodes/n1", "/fleet/runs/1/jobs/1", "/fleet/static/refresh.js"} <= seen.keys()
    assert seen["/fleet/static/page.css"].headers.get_content_type() == "text/css"


def test_the_fleet_page_needs_a_secret_although_the_collector_is_on_loopback(served):
    assert fetch(served.cluster.http, "/").status == 200
    for path in ("/fleet/", "/fleet/nodes/n1", "/fleet/runs/1/jobs/1"):
        for headers in ({}, {"Host": "localhost"}, {"Authorization": "Bearer guess"}):
            answer = served.get(path, **headers)
            assert (answer.status, "n1" in answer.text) == (401, False)
            assert answer.headers["WWW-Authenticate"].startswith("Basic ")
            assert "collector token create --role viewer" in answer.text


def test_nobodys_metrics_are_published(served):
    login = served.login()
    for path in ("/metrics", "/metrics/plugins/a", "/fleet/metrics", "/fleet//metrics", "/fleet/%6detrics"):
        assert served.get(path, **login).status == 404, path
    # Nor by a proxy of the site's own making.
    assert fetch(served.cluster.http, "/metrics", {"Host": "rackproof-proxy.invalid"}).status == 401


def test_a_websocket_reaches_grafana_with_the_visitors_host_and_no_claim_of_theirs(served):
    async def grafana(request):
        line = web.WebSocketResponse()
        await line.prepare(request)
        await line.send_json({"path": request.path_qs, "said": await line.receive_str(), **request.headers})
        return line

    async def talk():
        runner = web.ServerRunner(web.Server(grafana))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", served.grafana_port).start()
        url = f"wss://127.0.0.1:{served.nginx.https}/api/live/ws?a=%2F"
        headers = {"Host": DOMAIN, "X-WEBAUTH-USER": "admin", "X-Forwarded-For": "192.0.2.9"}
        trust = ssl.create_default_context(cafile=served.out / TLS / "fullchain.pem")
        try:
            async with (
                aiohttp.ClientSession(headers=headers) as session,
                session.ws_connect(url, ssl=trust, server_hostname=DOMAIN) as line,
            ):
                await line.send_str("hello")
                return await line.receive_json()
        finally:
            await runner.cleanup()

    heard = asyncio.run(talk())

    assert (heard["said"], heard["Host"], heard["X-Forwarded-For"]) == ("hello", DOMAIN, "127.0.0.1")
    assert heard["path"].startswith("/api/live/ws?a=") and "X-WEBAUTH-USER" not in heard


def certbot_options(printed):
    [command] = (shlex.split(line) for line in printed.splitlines() if "certbot" in line)
    return dict(itertools.pairwise(command))


def test_plain_http_serves_challenges_and_redirects_the_rest(served):
    challenge = Path(certbot_options(served.printed)["-w"], ".well-known/acme-challenge/token")
    challenge.parent.mkdir(parents=True)
    challenge.write_text("token.thumbprint")

    assert served.get_plain("/.well-known/acme-challenge/token").body == b"token.thumbprint"
    assert served.get_plain("/.well-known/acme-challenge/other").status == 404
    for path in ("/", "/fleet/runs?before=2", "/README"):
        answer = served.get_plain(path)
        assert (answer.status, answer.headers["Location"]) == (301, f"https://{DOMAIN}{path}")
    assert "nginx's user cannot enter" in served.printed


def test_the_hook_installs_a_certificate_then_reloads_and_the_certificate_is_kept(site, tmp_path):
    out, lineage, programs = tmp_path / "it's $(my) site", tmp_path / "issued", tmp_path / "bin"
    printed = site.cli("monitoring", "--out", out, "--domain", "gpu.example", expect=0).stdout
    stand_in = (out / TLS / "privkey.pem").read_text()
    lineage.mkdir()
    programs.mkdir()
    (programs / "docker").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (programs / "docker").chmod(0o755)
    environment = {"PATH": f"{programs}:{os.environ['PATH']}", "RENEWED_LINEAGE": str(lineage)}

    def hook():
        command = ["sh", "-c", certbot_options(printed)["--deploy-hook"]]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    (lineage / "privkey.pem").write_text("key")
    assert hook().returncode and (out / TLS / "privkey.pem").read_text() == stand_in
    (lineage / "fullchain.pem").write_text("chain")
    reload = hook().stdout.splitlines()

    assert reload[:5] == ["compose", "-f", str(out / "compose.yaml"), "-f", str(out / OVERRIDE)]
    assert reload[-3:] == ["nginx", "-s", "reload"]
    assert write(site, out, "--force", "--domain", "other.example")[TLS] == "kept"
    assert {p.name: p.read_text() for p in (out / TLS).iterdir()} == {
        "privkey.pem": "key",
        "fullchain.pem": "chain",
    }
    assert stat.S_IMODE((out / TLS / "privkey.pem").stat().st_mode) == 0o600


def test_the_stand_in_follows_the_domain_and_never_replaces_a_sites_key(site, tmp_path):
    out = tmp_path / "out"
    chain, key = out / TLS / "fullchain.pem", out / TLS / "privkey.pem"
    write(site, out, "--domain", " Bücher.Example. ")
    assert names_in(chain) == ["xn--bcher-kva.example"] and stat.S_IMODE(key.stat().st_mode) == 0o600
    assert write(site, out) == {}

    assert "--remove-orphans" in site.cli("monitoring", "--out", out, "--domain", "", expect=0).stdout
    assert write(site, out, "--domain", "192.0.2.7") == dict.fromkeys([OVERRIDE, CONFIG, TLS], "updated")
    assert names_in(chain) == ["192.0.2.7"]

    key.write_text("mine")
    assert write(site, out, "--domain", "gpu.example")[TLS] == "kept"
    chain.unlink()
    assert "cannot start until" in site.cli("monitoring", "--out", out, expect=0).stdout
    assert key.read_text() == "mine"


def test_the_override_mounts_what_nginx_reads_and_keeps_grafana_behind_its_login(site, tmp_path):
    out = tmp_path / "out"
    write(site, out, "--domain", "gpu.example")

    services = load(out / OVERRIDE)["services"]
    [(outside, inside, _)] = (volume.split(":") for volume in services["nginx"]["volumes"])
    config = (out / CONFIG).read_text().replace(inside, str(out / outside))
    assert all(Path(path).exists() for path in re.findall(r'"(/.+)";', config))
    with held_port() as unused, Nginx(tmp_path / "run", config, unused) as nginx:
        nginx.connect("gpu.example", out / TLS / "fullchain.pem").close()
    grafana = services["grafana"]["environment"]
    assert grafana["GF_SERVER_ROOT_URL"] == "https://gpu.example/"
    assert grafana["GF_AUTH_ANONYMOUS_ENABLED"] == "false"

    write(site, out, "--nginx", "host")
    assert load(out / OVERRIDE)["services"] == {"grafana": services["grafana"]}


def test_without_ipv6_nginx_is_not_asked_to_listen_on_it(monkeypatch, tmp_path):
    def refuse(_):
        raise OSError("Address family not supported by protocol")

    monkeypatch.setattr(socket, "socket", refuse)
    proxy = monitoring_nginx.Proxy(tmp_path, DOMAIN, monitoring_nginx.Runner.HOST)

    assert re.findall(r"^ *listen ([^ ;]+)", proxy.render("head:7480")[CONFIG], re.M) == ["80", "443"]


@pytest.mark.parametrize(
    "text",
    [
        *("https://gpu.example", "gpu.example:443", "gpu.example/a", "*.example", "a.example b.example"),
        *("a;b", "$host", "a\nb", "a..b", "-a.example", ".", "a" * 64, "192.0.2", "straße.example"),
    ],
)
def test_only_a_hosts_name_is_a_domain(text):
    with pytest.raises(ValueError, match="--domain"):
        monitoring_nginx.check_domain(text)


@pytest.mark.parametrize(
    ("folder", "options", "named"),
    [
        ("out", ["--domain", "gpu.example;"], "--domain"),
        ("out", ["--nginx", "host"], "--domain"),
        ("out", ["--domain", "gpu.example", "--nginx", "docker"], "--nginx"),
        ("$host", ["--domain", "gpu.example", "--nginx", "host"], "--out"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(site, tmp_path, folder, options, named):
    assert named in site.cli("monitoring", "--out", folder, *options, expect=2).stderr
    assert not (tmp_path / folder).exists()
