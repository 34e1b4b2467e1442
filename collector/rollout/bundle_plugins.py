"""Workloads from other packages. A node can run only those that its agent has."""

import importlib.metadata
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from collector.rollout import bundle_wheels
from collector.rollout.bundle_archive import File, Files, tree
from collector.rollout.bundle_target import BundleError, Target
from workloads.catalogue import ENTRY_POINT_GROUP


def gather(wheels: Sequence[Path], target: Target, prefix: str) -> dict[str, Files]:
    """By name: these wheels, and every plug-in that the collector has and they do not replace."""
    plugins = {_name(wheel, target): bundle_wheels.unpack(wheel, prefix) for wheel in wheels}
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        if entry.dist and (name := canonicalize_name(entry.dist.name)) not in plugins:
            plugins[name] = _installed(entry.dist, prefix)
    return plugins


def package(name: str, prefix: str) -> Files:
    """Wherever it is imported from, since an editable install lists none of its files."""
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise BundleError(f"the package {name} cannot be found. Install it again, or uninstall its plug-in.")
    roots = spec.submodule_search_locations or [str(spec.origin)]
    return {path: file for root in roots for path, file in tree(Path(root), prefix).items()}


def _name(wheel: Path, target: Target) -> str:
    try:
        name, _, _, tags = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        raise BundleError(f"{wheel} is not a wheel. Make one with `pip wheel --no-deps PROJECT`.") from None
    if not target.runs(tags):
        raise BundleError(f"{wheel.name} is not for {target}. Give a wheel that is.")
    return name


def _installed(plugin: importlib.metadata.Distribution, prefix: str) -> Files:
    names = {entry.module.partition(".")[0] for entry in plugin.entry_points.select(group=ENTRY_POINT_GROUP)}
    # Its ranks' program may be in another of its packages.
    listed = (path.parts[0].removesuffix(".py") for path in plugin.files or [] if path.suffix == ".py")
    names |= {name for name in listed if name.isidentifier() and not name.startswith("_")}
    files = {path: file for name in names for path, file in package(name, prefix).items()}
    if any(path.endswith(".so") for path in files):
        raise BundleError(
            f"the plug-in {plugin.name} has compiled code. Give its wheel for the nodes with --plugin."
        )
    folder = f"{prefix}/{canonicalize_name(plugin.name).replace('-', '_')}-{plugin.version}.dist-info"
    for name in ("METADATA", "entry_points.txt"):
        files[f"{folder}/{name}"] = File(
            (plugin.read_text(name) or plugin.read_text("PKG-INFO") or "").encode()
        )
    return files
