"""The certificates that the collector serves, kept fresh without a restart."""

import asyncio
import datetime
import logging
import queue

import grpc

from collector.exporter.series import Series
from collector.server.authority import LASTS, Authority, Certificate
from collector.server.site_certificate import SiteFiles

_RENEW_AFTER = datetime.timedelta(days=30)
_CHECK_SECONDS = 10

log = logging.getLogger(__name__)


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


class Certificates:
    """The site's, if there is one, and our own for clients that ask for it by name.

    So nodes that joined before the site brought its certificate go on connecting.
    """

    def __init__(self, authority: Authority, files: SiteFiles | None, host: str) -> None:
        """`host` is the one in tokens. Raises ValueError if the site's files cannot be served."""
        self._authority, self._files, self._host = authority, files, host
        self._own = authority.issue(now())
        self._site = files.load(host) if files else None
        self._changes: queue.SimpleQueue[grpc.ServerCertificateConfiguration] = queue.SimpleQueue()
        self._complaints: set[str] = set()

    @property
    def served(self) -> Certificate:
        """The one that new tokens and credentials expect."""
        return self._site or self._own

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(self._configuration(), self._take_change)  # type: ignore[arg-type]

    async def keep_fresh(self, series: Series) -> None:
        while True:
            series.certificate = self.served.expires.timestamp(), self.served.is_overdue(now())
            await asyncio.to_thread(self.refresh, now())
            await asyncio.sleep(_CHECK_SECONDS)

    def refresh(self, when: datetime.datetime) -> None:
        """Connections that are open are not touched."""
        before = self._own, self._site
        if not LASTS - _RENEW_AFTER < self._own.expires - when <= LASTS + _RENEW_AFTER:
            self._own = self._authority.issue(when)
        if self._files and self._site:
            self._site = self._reloaded(self._files, self._site, when)
        if (self._own, self._site) != before:
            self._changes.put(self._configuration())
            log.info("renewed a certificate; the one served lasts until %s", self.served.expires.date())

    def _reloaded(self, files: SiteFiles, current: Certificate, when: datetime.datetime) -> Certificate:
        complaints = set()
        try:
            fresh = files.load(self._host)
            if fresh.ca != current.ca:
                raise ValueError(
                    f"{files.certificate} is now under another CA, which nodes may not trust. "
                    "Give the agents --ca with both, and then restart the collector."
                )
            current = fresh
        except ValueError as error:
            complaints.add(f"keeping the certificate in use: {error}")
        if current.is_overdue(when):
            left = current.expires - when
            ends = "has expired" if left.days < 0 else f"expires within {left.days + 1} days"
            complaints.add(f"the certificate in use {ends}. Renew {files.certificate}.")
        for complaint in sorted(complaints - self._complaints):
            log.warning("%s", complaint)
        self._complaints = complaints
        return current

    def _configuration(self) -> grpc.ServerCertificateConfiguration:
        served = filter(None, (self._site, self._own))
        return grpc.ssl_server_certificate_configuration([(c.key.encode(), c.chain.encode()) for c in served])

    def _take_change(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls it from a thread of its own, before each handshake."""
        latest = None
        while not self._changes.empty():
            latest = self._changes.get()
        return latest
