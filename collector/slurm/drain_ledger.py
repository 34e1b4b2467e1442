"""The record of our drains. Without it, a restart would take an administrator's resume for a drain to do."""

import json
import logging
from pathlib import Path

from collector.slurm.drain_policy import Ledger
from rackproof.state import write_private

log = logging.getLogger(__name__)


class LedgerFile:
    def __init__(self, state: Path) -> None:
        self._path = state / "slurm-drains.json"
        self.entries: Ledger = {}
        try:
            nodes = json.loads(self._path.read_bytes())["nodes"]
            self.entries = {name: frozenset(map(int, ids)) for name, ids in nodes.items()}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning(
                "cannot read %s (%r). A node that was resumed in spite of a finding may be drained again.",
                self._path,
                error,
            )

    def save(self, entries: Ledger) -> None:
        if entries != self.entries:
            nodes = {name: sorted(ids) for name, ids in entries.items()}
            write_private(self._path, json.dumps({"nodes": nodes}) + "\n")
            self.entries = entries
