"""The monitoring files in `deploy`, made out for one site."""

import json
import re
import secrets
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

from markdown_it import MarkdownIt

from collector.cli.monitoring_nginx import Proxy, Runner, check_domain, check_runner
from rackproof.names import join_address, split_address

PROMETHEUS = "prometheus/prometheus.yml"
RULES = "prometheus/rules.yml"
ALERTMANAGER = "alertmanager/alertmanager.yml"
PASSWORD = "GRAFANA_ADMIN_PASSWORD"

# What the shipped files say. They stay valid as they are, and keep their comments when we change them.
_TARGET = "127.0.0.1:7480"
_WEBHOOK = "https://alerts.example/rackproof"
_RUNBOOK = "{{ $externalURL }}/user/runbook.html"

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_URL = re.compile(r"https?://[A-Za-z0-9._~:/?@!$&'()*+,;=%\[\]-]+")
_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Rackproof runbook</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto 80vh; padding: 0 1rem }
h2 { border-top: 1px solid #8884; margin-top: 2rem; padding-top: 1rem }
pre { background: #8882; overflow-x: auto; padding: .75rem }
li code, p code { white-space: nowrap }
th, td { padding: .25rem 1rem .25rem 0; text-align: left; vertical-align: top }
</style>
"""


@dataclass(frozen=True)
class Settings:
    target: str
    webhook: str
    runbook_url: str
    domain: str = ""
    nginx: Runner = Runner.COMPOSE

    @classmethod
    def checked(cls, target: str, webhook: str, runbook_url: str, domain: str = "", nginx: str = "") -> Self:
        """An empty one takes its default. Raises `ValueError`."""
        return cls(
            _target(target or _TARGET),
            webhook and _url("--webhook", webhook),
            runbook_url and _url("--runbook-url", runbook_url),
            domain and check_domain(domain),
            check_runner(nginx or Runner.COMPOSE),
        )

    def proxy(self, folder: Path) -> Proxy | None:
        """Raises `ValueError`."""
        return Proxy(folder, self.domain, self.nginx) if self.domain else None


def render(settings: Settings) -> dict[str, str]:
    """By their paths in the folder."""
    names = ["compose.yaml", PROMETHEUS, RULES, ALERTMANAGER, *_grafana_files("grafana")]
    texts = {name: _read(name) for name in names}
    texts["prometheus/assets/runbook.html"] = _page(_read("runbook.md"))
    texts[PROMETHEUS] = texts[PROMETHEUS].replace(json.dumps(_TARGET), json.dumps(settings.target))
    texts[RULES] = texts[RULES].replace(_RUNBOOK, settings.runbook_url or _RUNBOOK)
    if settings.webhook:
        texts[ALERTMANAGER] = texts[ALERTMANAGER].replace(_WEBHOOK, settings.webhook)
    else:
        texts[ALERTMANAGER] = texts[ALERTMANAGER].replace(f'- {{url: "{_WEBHOOK}', f'# - {{url: "{_WEBHOOK}')
    return texts


def new_password() -> str:
    return (
        "# Grafana reads this at its first start only. Later, change the password in Grafana.\n"
        f"{PASSWORD}={secrets.token_urlsafe(18)}\n"
    )


def _read(name: str) -> str:
    return files("deploy").joinpath(name).read_text(encoding="utf-8")


def _grafana_files(folder: str) -> Iterator[str]:
    for entry in sorted(files("deploy").joinpath(folder).iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _grafana_files(f"{folder}/{entry.name}")
        elif entry.name.endswith((".json", ".yaml")):
            yield f"{folder}/{entry.name}"


def _page(markdown: str) -> str:
    """A browser cannot jump to a heading in plain text."""
    body = MarkdownIt("js-default").render(markdown)
    return _PAGE + re.sub(r"<h2>(\w+)<", lambda found: f'<h2 id="{found[1].lower()}">{found[1]}<', body)


def _target(text: str) -> str:
    try:
        host, port = split_address(text)
    except ValueError:
        port = 0
    if not port:
        raise ValueError(f"--target: {text!r} is not HOST:PORT, such as {_TARGET}")
    return join_address(_WILDCARDS.get(host, host), port)


def _url(option: str, text: str) -> str:
    """Nothing that it admits needs escaping in YAML's double quotes or in a template."""
    try:
        parts = urllib.parse.urlsplit(text)
        is_valid = _URL.fullmatch(text) and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"%(?![0-9A-Fa-f]{2})", text):
        # Not repeated, since it may hold a secret.
        raise ValueError(
            f"{option} needs a URL such as https://HOST/PATH, with any special characters percent-encoded"
        )
    return text
