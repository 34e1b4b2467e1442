"""The environments of the launcher and of the ranks. Each rank gets its own node's."""

from collections.abc import Mapping

_PER_NODE = ("NCCL_", "RCCL_", "CUDA_", "HIP_", "HSA_", "ROCR_", "UCX_", "FI_", "GLOO_", "RACKPROOF_")
_LAUNCHERS_OWN = ("OMPI_", "OPAL_", "PRTE_", "PMIX_", "PMI_", "SLURM")
VISIBILITY_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# Under the names of Open MPI 4 and 5. As variables, they give way to the operator's arguments.
_MPIRUN_DEFAULTS = {
    # One core for each rank starves NCCL's proxy threads, and NCCL pins itself near its GPU.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    # Otherwise nodes log in to each other, and a refusal cannot be traced to a node.
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
}


def for_launcher(own: Mapping[str, str]) -> dict[str, str]:
    """Without this node's settings, since srun hands its environment to every node."""
    return _MPIRUN_DEFAULTS | {name: value for name, value in own.items() if not name.startswith(_PER_NODE)}


def for_rank(own: Mapping[str, str], launched: Mapping[str, str]) -> dict[str, str]:
    """`own` is the environment of this node's driver, and `launched` what the launcher gave the rank."""
    # Slurm says by the visibility variables which GPUs it has granted.
    kept = {n: v for n, v in launched.items() if n.startswith(_LAUNCHERS_OWN) or n in VISIBILITY_VARIABLES}
    environment = {**launched, **own, **kept}
    # Open MPI tries every interface, and hangs on one such as docker0 that has one address on all hosts.
    chosen = any(name.startswith("OMPI_MCA_btl_tcp_if_") for name in environment)
    if not chosen and "GLOO_SOCKET_IFNAME" in own:
        environment["OMPI_MCA_btl_tcp_if_include"] = own["GLOO_SOCKET_IFNAME"]
    return environment


def rank_number(launched: Mapping[str, str], *, slurm: bool) -> int:
    return int(launched.get("SLURM_PROCID" if slurm else "OMPI_COMM_WORLD_RANK", 0))
