"""Which of a host's interpreters runs the agent, and which runs its ranks."""

from packaging.version import InvalidVersion, Version

from collector import ranges, wording
from collector.rollout.bundle_target import OLDEST_PYTHON
from collector.rollout.facts import ACCOUNT, Facts, Problem, Python

_OLDEST_FOR_RANKS = (3, 10)


def agent_python(facts: Facts, wanted: str = "") -> Python:
    """The one in use, else the system's: an environment of the site's may be rebuilt at any time."""
    fit = [
        python
        for python in facts.pythons
        if python.is_standard and (python.dotted == wanted if wanted else python.version >= OLDEST_PYTHON)
    ]
    if fit:
        return min(fit, key=lambda python: (python.path != facts.interpreter, _is_added(python)))
    versions = ranges.in_order({python.dotted for python in facts.pythons})
    has = f"it has Python {wording.listed(versions)}" if versions else "it has no Python"
    needs = f"the bundle is for {wanted}" if wanted else "the agent needs 3.11 or newer"
    raise Problem(
        f"{has}, and {needs}. Give --bundle one that carries an interpreter: see `collector bundle`."
    )


def torch_python(facts: Facts) -> Python | None:
    """The newest torch that is built for the node's GPUs, or else the newest."""
    return max(
        (python for python in facts.pythons if python.torch and python.version >= _OLDEST_FOR_RANKS),
        key=lambda python: (
            python.torch_for in facts.gpus,
            python.torch_for != "cpu",
            _version(python.torch),
        ),
        default=None,
    )


def check_ranks_python(path: str, facts: Facts) -> None:
    """Beforehand, since an agent whose `python` is unusable does not start, nor does the earlier one."""
    found = facts.python_at(path)
    if path in facts.gone:
        raise Problem(f"it has no {path}. Give another --python.")
    if path in facts.barred:
        raise Problem(f"the user {ACCOUNT} cannot run {path}. Open it to others, or give another --python.")
    if found and found.version < _OLDEST_FOR_RANKS:
        raise Problem(f"{path} is Python {found.dotted}, and ranks need 3.10 or newer.")


def _is_added(python: Python) -> bool:
    return not python.path.startswith("/usr/bin/")


def _version(text: str) -> Version:
    try:
        return Version(text.partition("+")[0])
    except InvalidVersion:
        return Version("0")
