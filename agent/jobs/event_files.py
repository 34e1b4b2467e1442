"""Reading the lines that a job's processes append, in bounded memory whatever they write."""

from collections.abc import Iterator, Mapping
from pathlib import Path

LONGEST_EVENT = 256 * 1024
_BYTES_AT_ONCE = 2**20


class EventFiles:
    def __init__(self, folder: Path, offsets: Mapping[str, int]) -> None:
        self._folder, self.offsets = folder, dict(offsets)
        self._within_a_long_line: set[str] = set()
        self.behind: set[str] = set()
        """Processes of which the last call left some lines unread."""

    def new_lines(self) -> Iterator[tuple[str, bytes]]:
        """Each with its process. Of one that is too long, only a start that is longer than the limit."""
        self.behind = set()
        for path in sorted(self._folder.glob("*.jsonl")):
            if not path.is_file():
                continue
            process = path.stem.replace("-", " ")
            with path.open("rb") as file:
                enough = file.seek(self.offsets.get(path.name, 0)) + _BYTES_AT_ONCE
                while (line := file.readline(LONGEST_EVENT + 1)).endswith(b"\n") or len(line) > LONGEST_EVENT:
                    self.offsets[path.name] = file.tell()
                    if process not in self._within_a_long_line:
                        yield process, line
                    if line.endswith(b"\n"):
                        self._within_a_long_line.discard(process)
                    else:
                        self._within_a_long_line.add(process)
                    if file.tell() >= enough:
                        self.behind.add(process)
                        break

    def lines_so_far(self) -> Iterator[bytes]:
        """From the start of the files, since a restarted agent has not seen their earlier lines."""
        for name, end in self.offsets.items():
            if (self._folder / name).is_file():
                with (self._folder / name).open("rb") as file:
                    while file.tell() < end and (line := file.readline(LONGEST_EVENT + 1)):
                        yield line
