"""Whether a node has GPUs and the binaries, and whether it could launch a job on others."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from workloads.nccl_tests import Parameters
from workloads.nccl_tests.environment import VISIBILITY_VARIABLES
from workloads.nccl_tests.invocations import binary_name
from workloads.nccl_tests.slurm import is_slurm
from workloads.rank.errors import NotApplicable, Unprepared
from workloads.spec import Node, Readiness

# A first start from a network file system has hundreds of megabytes of libraries to load.
_ANSWER_SECONDS = 120


def check(node: Node, parameters: Parameters) -> Readiness:
    ranks = _ranks(node, parameters)
    binaries = {op: _find_binary(binary_name(op), parameters.binaries) for op in parameters.op}
    accelerator = "cpu" if not node.expected_gpus else "rocm" if Path("/dev/kfd").exists() else "cuda"
    fingerprint = {"nccl-tests.binaries": str(Path(binaries[parameters.op[0]]).resolve().parent)}
    details = {"folder": str(Path.cwd()), "binaries": binaries}
    try:
        details["launcher"], fingerprint["nccl-tests.launcher"] = _find_launcher(parameters.launcher)
    except Unprepared as lack:
        # It matters only on the first of several nodes, and the group is not known yet.
        details["no_launcher"] = str(lack)
    return Readiness(ranks, accelerator, fingerprint, details)


def _ranks(node: Node, parameters: Parameters) -> int:
    if node.expected_gpus == 0 and parameters.binaries:
        return node.ranks or 1
    if not node.expected_gpus:
        why = "its agent runs with --gpus 0" if node.expected_gpus == 0 else "it has no GPU"
        raise NotApplicable(f"{why}, and nccl-tests runs only on GPUs. `collective` also runs on the CPU.")
    lists = [os.environ[name] for name in VISIBILITY_VARIABLES if name in os.environ]
    gpus = min([node.expected_gpus, *(len(re.findall(r"[^, ]+", listed)) for listed in lists)])
    if not gpus:
        raise Unprepared(f"its GPUs are hidden. Check {', '.join(VISIBILITY_VARIABLES)}.")
    if node.ranks and node.ranks > gpus:
        raise Unprepared(f"the plan asks for {node.ranks} ranks per node, and this node has {gpus} GPUs.")
    return node.ranks or gpus


def _find_binary(name: str, folder: str) -> str:
    path = shutil.which(str(Path(folder, name)))
    if not path:
        raise Unprepared(
            f"there is no program {name} {f'in {folder}' if folder else 'on the PATH'}. "
            "Build nccl-tests or rccl-tests, and give its folder with --set binaries=FOLDER."
        )
    # It prints its help before it touches a GPU or MPI.
    answer = _ask(path, "--help")
    if "--minbytes" not in answer:
        hint = "Add its libraries to the runtime's LD_LIBRARY_PATH." if ".so" in answer else "Rebuild it."
        raise Unprepared(f"{path} does not run as nccl-tests does: {_first_line(answer)}. {hint}")
    return path


def _find_launcher(name: str) -> tuple[str, str]:
    """Its path and its version."""
    advice = "A job on several nodes needs Open MPI's mpirun or Slurm's srun: --set launcher=PATH."
    path = shutil.which(name)
    if not path:
        raise Unprepared(f"there is no program {name}{'' if '/' in name else ' on the PATH'}. {advice}")
    answer = _ask(path, "--version")
    version = re.search(r"^slurm.*" if is_slurm(path) else r"\(Open ?(MPI|RTE)\).*", answer, re.MULTILINE)
    if not version:
        raise Unprepared(f"{path} --version says: {_first_line(answer)}. {advice}")
    return path, re.sub(r"[()]", "", version[0])


def _ask(program: str, option: str) -> str:
    try:
        answer = subprocess.run(
            [program, option], capture_output=True, text=True, errors="replace", timeout=_ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unprepared(f"{program} does not run: {error}.") from error
    return answer.stderr + answer.stdout


def _first_line(answer: str) -> str:
    return answer.strip().partition("\n")[0].rstrip(".") or "nothing"
