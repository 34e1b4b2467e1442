"""Whether the runtime has torch that sees the GPUs, or an engine for its image."""

import asyncio
import json

from agent.doctor.check import Result, Status, Subject
from agent.probes import programs
from agent.probes.source import Unreadable
from agent.runtimes import engines
from rackproof.state import default_folder
from workloads.rank.errors import Unprepared

SECONDS = 120
_MARK = "rackproof-doctor "
# Until `init`, torch counts with NVML or amd-smi, which also list GPUs that cannot be opened.
_SCRIPT = f"""
import json, sys, warnings
sys.path[:] = filter(None, sys.path)
import torch, torch.distributed
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    gpus, why = 0, ""
    try:
        if sys.argv[1] != "0" and torch.cuda.is_available():
            torch.cuda.init()
            gpus = torch.cuda.device_count()
    except RuntimeError as error:
        why = error
print("\\n{_MARK}" + json.dumps({{
    "version": str(torch.__version__),
    "vendor": "AMD" if torch.version.hip else "NVIDIA" if torch.version.cuda else "",
    "distributed": torch.distributed.is_available(),
    "gpus": gpus,
    "why": str(why or (caught[0].message if caught else "")).partition("\\n")[0],
}}))
"""
_BUILDS = {"NVIDIA": "CUDA", "AMD": "ROCm"}


def image(subject: Subject) -> Result | None:
    if not subject.image:
        return None
    try:
        engine, found = asyncio.run(engines.look(subject.image, subject.engine, default_folder("agent")))
    except Unprepared as error:
        return Result(Status.PROBLEM, str(error), "Make a container engine work for the agent's user.")
    if found:
        return Result(Status.OK, f"{engine.name} has {subject.image}")
    return Result(Status.OK, f"{engine.name} works, and will pull {subject.image} for the first job")


def torch(subject: Subject) -> Result | None:
    if subject.image:
        return None  # Each job checks it there.
    python, gpus = subject.python, len(subject.gpus)
    build = f"a {_BUILDS[subject.gpus[0].vendor]} build of " if gpus else ""
    install = f"Install {build}torch there, or give the agent --python with an interpreter that has it."
    try:
        output = programs.run(python, "-c", _SCRIPT, str(gpus), timeout=SECONDS)
    except Unreadable as error:
        if "No module named 'torch'" not in str(error):
            return Result(Status.PROBLEM, f"torch does not load in {python}: {error}", install)
        needed = gpus or subject.python_given
        return Result(Status.PROBLEM if needed else Status.ABSENT, f"{python} has no torch", install)
    if _MARK not in output:
        return Result(Status.PROBLEM, f"{python} is not a Python interpreter", install)
    found = json.loads(output.rpartition(_MARK)[2].partition("\n")[0])
    name = f"torch {found['version']} in {python}"
    if not found["distributed"]:
        return Result(Status.PROBLEM, f"{name} was built without torch.distributed", install)
    if gpus and found["vendor"] not in {gpu.vendor for gpu in subject.gpus}:
        return Result(
            Status.PROBLEM, f"{name} is built for {_BUILDS.get(found['vendor'], 'the CPU')}", install
        )
    if found["gpus"] < gpus:
        detail = f"{name} sees {found['gpus']} of {gpus} GPUs" + (f": {found['why']}" if found["why"] else "")
        fix = "Unset CUDA_, HIP_ and ROCR_VISIBLE_DEVICES, and check that the driver suits this torch."
        return Result(Status.PROBLEM, detail, fix)
    return Result(Status.OK, f"{name} sees {found['gpus']} GPUs" if gpus else name)
