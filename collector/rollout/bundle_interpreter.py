"""A Python that the operator supplies, for nodes whose own is too old. It is read, and never run."""

import dataclasses
import fnmatch
import lzma
import os
import re
import struct
import tarfile
import zlib
from pathlib import Path

from collector.rollout.bundle_archive import File, Files, Link, stays_inside
from collector.rollout.bundle_target import BundleError

_ADVICE = "Use an install_only archive of python-build-standalone, for linux-gnu."
_MACHINES = {62: "x86_64", 183: "aarch64"}
_UNUSED = (
    *("*/__pycache__", "*.a", "*.o", "lib/pkgconfig", "lib/cmake", "lib/terminfo", "lib/*tcl*", "lib/tk*"),
    *(f"lib/python3.*/{name}" for name in ("site-packages", "test", "idlelib", "tkinter", "turtledemo")),
    *(f"lib/python3.*/{name}" for name in ("ensurepip", "lib2to3", "config-3*", "sitecustomize.py")),
)
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29


@dataclasses.dataclass(frozen=True)
class Interpreter:
    root: Path
    python: str
    machine: str

    @classmethod
    def find(cls, source: Path, scratch: Path) -> "Interpreter":
        """In a folder, or in an archive, which is unpacked under `scratch`."""
        top = source if source.is_dir() else _unpack(source, scratch / "interpreter")
        for pattern in ("", "*/", "*/install/"):
            for landmark in sorted(top.glob(f"{pattern}lib/python3.*/os.py")):
                # Conda links python3.1 to python3.12.
                root, name = landmark.parents[2], landmark.parent.resolve().name
                if re.fullmatch(r"python3\.\d+", name) and (root / "bin" / name).is_file():
                    return cls(root, name.removeprefix("python"), _machine(root / "bin" / name, source))
        kind = "a virtual environment, not" if (top / "pyvenv.cfg").exists() else "not"
        raise BundleError(f"{source} is {kind} a whole Python with bin/ and lib/. {_ADVICE}")

    @property
    def program(self) -> str:
        return f"bin/python{self.python}"

    @property
    def glibc(self) -> str:
        """The oldest that it runs on, by the newest symbol version that it names."""
        parts = [self.root / self.program, *self.root.glob("lib/libpython3.*.so.1*")]
        parts += self.root.glob(f"lib/python{self.python}/lib-dynload/*.so")
        named = (
            re.findall(rb"\0GLIBC_2\.(\d\d)(?=\0)", part.read_bytes()) for part in parts if part.is_file()
        )
        return f"2.{max((int(minor) for minors in named for minor in minors), default=17)}"

    def files(self, prefix: str) -> Files:
        files: Files = {f"{prefix}/{self.program}": File(self.root / self.program, executable=True)}
        for folder, folders, names in os.walk(self.root / "lib"):
            here = Path(folder).relative_to(self.root)
            folders[:] = [name for name in folders if _is_used(here / name)]
            for name in filter(_is_used, (here / name for name in names)):
                path = self.root / name
                if path.is_symlink() and "/" not in (target := str(path.readlink())):
                    files[f"{prefix}/{name}"] = Link(target)
                elif path.is_file():
                    files[f"{prefix}/{name}"] = File(path, executable=bool(path.stat().st_mode & 0o100))
        # Python finds its home by this folder, which is empty where every module is built in.
        files[f"{prefix}/lib/python{self.python}/lib-dynload/.keep"] = File(b"")
        return files


def _is_used(name: Path) -> bool:
    return not any(fnmatch.fnmatchcase(str(name), pattern) for pattern in _UNUSED)


def _unpack(source: Path, folder: Path) -> Path:
    if not hasattr(tarfile, "data_filter"):
        raise BundleError(
            f"this Python is too old to unpack {source} safely. Unpack it, and give the folder."
        )
    try:
        with tarfile.open(source) as archive:
            archive.extractall(folder, filter=_wanted)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        raise BundleError(
            f"{source} is not a sound tar archive (plain, gzip, bzip2 or xz). "
            "Get it again, or unpack it and give the folder."
        ) from None
    return folder


def _wanted(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    if member.issym() and not stays_inside(str(Path(member.name).parent / member.linkname)):
        return None  # Such as to a file in /etc, which is not the archive's to bring.
    return tarfile.data_filter(member, folder)


def _machine(program: Path, source: Path) -> str:
    """The processor that the program is for, if it will run wherever it is put."""
    image = program.read_bytes()
    try:
        if not image.startswith(b"\x7fELF\x02\x01"):
            raise ValueError
        machine = _MACHINES[struct.unpack_from("<H", image, 18)[0]]
        loader, libraries, search_path = _linking(image)
    except (ValueError, KeyError, StopIteration, struct.error):
        raise BundleError(f"{source} is not a Python for Linux on x86_64 or aarch64. {_ADVICE}") from None
    if "ld-linux" not in loader:
        raise BundleError(f"{source} is not built for glibc, which the agent's libraries need. {_ADVICE}")
    own = [name for name in libraries if "libpython" in name and "ORIGIN" not in name]
    if own and "ORIGIN" not in search_path:
        raise BundleError(f"{source} cannot be moved: it looks for {own[0]} in a fixed place. {_ADVICE}")
    return machine


def _linking(image: bytes) -> tuple[str, list[str], str]:
    """An ELF program's loader, the libraries that it needs, and where it looks for them."""

    def text(offset: int) -> str:
        return image[offset : image.index(0, offset)].decode(errors="replace")

    table, entry_size, count = struct.unpack_from("<Q14xHH", image, 32)
    segments = [struct.unpack_from("<I4xQQ8xQ", image, table + n * entry_size) for n in range(count)]
    places = {kind: (offset, size) for kind, offset, _, size in segments}
    if _PT_INTERP not in places:
        return "", [], ""
    start, length = places[_PT_DYNAMIC]
    entries = list(struct.iter_unpack("<qQ", image[start : start + length]))
    address = dict(entries)[_DT_STRTAB]
    strings = next(
        offset + address - base
        for kind, offset, base, size in segments
        if kind == _PT_LOAD and base <= address < base + size
    )
    return (
        text(places[_PT_INTERP][0]),
        [text(strings + value) for tag, value in entries if tag == _DT_NEEDED],
        ":".join(text(strings + value) for tag, value in entries if tag in (_DT_RPATH, _DT_RUNPATH)),
    )
