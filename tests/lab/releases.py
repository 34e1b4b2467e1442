"""Bundles that are sound as files, and small, with whatever a test wants for an agent."""

from collector.rollout import bundle, bundle_launcher
from collector.rollout.bundle_archive import File
from collector.rollout.bundle_target import Target


def make(path, cli="", *, python="3.11", machine="x86_64", glibc="2.28", carries_interpreter=False):
    """`cli` is the source of agent.cli, whose `main` is the agent."""
    modules = {"__init__": "", "cli": cli, "daemon": "", "doctor": ""}
    files = bundle_launcher.files(Target(python, machine, glibc))
    files |= {f"lib/agent/{name}.py": File(source.encode()) for name, source in modules.items()}
    facts = {"format": 1, "version": "9.0", "python": python, "machine": machine, "glibc": glibc}
    facts |= {"carries_interpreter": carries_interpreter, "libraries": {}, "plugins": []}
    return bundle._write(path, files, facts)
