"""Writing out the configuration for Prometheus, Alertmanager, Grafana and nginx."""

import dataclasses
import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from collector import wording
from collector.cli import monitoring_certificate, monitoring_files
from collector.cli.generated_folder import Fate, GeneratedFolder
from collector.cli.monitoring_certificate import CHAIN, KEY
from collector.cli.monitoring_files import ALERTMANAGER, PASSWORD, Settings
from collector.cli.monitoring_nginx import OVERRIDE, TLS, Proxy, Runner, is_address
from collector.cli.options import Failure
from collector.cli.terminal import show


def write(out: Path, options: Mapping[str, str | None], *, force: bool, as_json: bool) -> None:
    """An option that is None stays as it was the last time."""
    try:
        folder = GeneratedFolder(out.expanduser().absolute())
        chosen = {
            name: folder.settings.get(name, "") if text is None else text for name, text in options.items()
        }
        settings = Settings.checked(**chosen)
        proxy = settings.proxy(folder.path)
        if options["nginx"] and not proxy:
            raise ValueError("--nginx needs --domain NAME, the name by which people will reach this host")
        texts = monitoring_files.render(settings) | (proxy.render(settings.target) if proxy else {})
        fates = folder.write(texts, dataclasses.asdict(settings), force=force)
        fates[".env"] = folder.add_secret(".env", PASSWORD, monitoring_files.new_password())
        if proxy:
            fates[TLS] = monitoring_certificate.provide(folder.path / TLS, proxy.domain)
    except ValueError as error:
        raise Failure(str(error)) from None
    except OSError as error:
        raise Failure(f"cannot use {error.filename or out}: {error.strerror}") from None
    if as_json:
        files = [{"path": name, "state": fate.value} for name, fate in fates.items()]
        where = {"out": str(folder.path), "target": settings.target, "domain": settings.domain or None}
        print(json.dumps({**where, "files": files}, indent=2))
    else:
        _describe(folder.path, settings, fates, had_proxy=bool(folder.settings.get("domain")))


def _describe(folder: Path, settings: Settings, fates: dict[str, Fate], *, had_proxy: bool) -> None:
    secrets = (".env", TLS)
    public = {name: fate for name, fate in fates.items() if name not in secrets}
    changed = sum(fate not in (Fate.UNCHANGED, Fate.KEPT) for fate in public.values())
    changed += sum(fates.get(name) in (Fate.CREATED, Fate.UPDATED) for name in secrets)
    lines = [
        f"Wrote {wording.count(changed, 'file')} in {folder}." if changed else f"Changed nothing in {folder}."
    ]
    remarks = {
        Fate.KEPT: "Kept your {0}.",
        Fate.OUTDATED: "Kept your {0}, which lacks our changes. Merge and delete {0}.new, or use --force.",
        Fate.REPLACED: "Replaced your {0}, and kept it as {0}.old.",
    }
    lines += [remarks[fate].format(name) for name, fate in public.items() if fate in remarks]
    if fates[".env"] is Fate.OUTDATED:
        lines.append(f"Kept your .env. Set {PASSWORD} in it.")
    if not settings.webhook and fates[ALERTMANAGER] not in (Fate.KEPT, Fate.OUTDATED):
        lines.append(f"Alerts will reach nobody until you give --webhook URL or edit {ALERTMANAGER}.")
    proxy = settings.proxy(folder)
    if had_proxy and not proxy:
        lines.append("If the host's nginx served these, delete its link to rackproof.conf and reload it.")
    is_new = fates[ALERTMANAGER] is Fate.CREATED
    up = f"-f compose.yaml -f {OVERRIDE} up -d" if proxy else "up -d"
    up += ("" if is_new else " --force-recreate") + (" --remove-orphans" if had_proxy else "")
    site = f"https://{proxy.domain}/" if proxy else "http://127.0.0.1:3000"
    show(
        *lines,
        "",
        "Start Prometheus, Alertmanager and Grafana:" if is_new else "Apply any changes:",
        f"  cd {shlex.quote(str(folder))} && docker compose {up}",
        *(f"  {command}" for command in (proxy.host_commands() if proxy else ())),
        "",
        f"  Grafana       {site}  (user admin; the password is in .env)",
        *(
            [f"  Fleet page    {site}fleet/  (password: `collector token create --role viewer`)"]
            if proxy
            else []
        ),
        f"  Prometheus    http://127.0.0.1:9090  (scrapes {settings.target})",
        "  Alertmanager  http://127.0.0.1:9093",
        *(_advice(proxy, fates[TLS]) if proxy else []),
        "",
        "Then have the fleet tested every night:",
        "  collector schedule collective --group pairs --cron '0 2 * * *'",
    )


def _advice(proxy: Proxy, certificate: Fate) -> list[str]:
    lines = []
    if proxy.runner is Runner.HOST:
        lines += ["", "nginx publishes any Grafana on port 3000. If it is your own, it must ask for a login."]
    if certificate is Fate.KEPT:
        return [*lines, "", f"Kept the certificate in {TLS}. It must be one for {proxy.domain}."]
    if certificate is Fate.OUTDATED:
        return [*lines, "", f"nginx cannot start until {TLS} has both {CHAIN} and {KEY}."]
    lines += ["", f"The certificate is a self-signed stand-in. Put yours in {TLS}, as {CHAIN} and {KEY}."]
    if not is_address(proxy.domain):
        lines += ["Or, once nginx runs, get one that renews itself:", f"  {proxy.certbot_command()}"]
        if closed := proxy.closed_folder():
            lines.append(f"That will fail while nginx's user cannot enter {closed}.")
    return lines
