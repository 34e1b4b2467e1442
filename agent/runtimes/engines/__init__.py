"""Container engines, and choosing the one that runs an image."""

import shutil
from pathlib import Path

from agent.runtimes.engines.apptainer import Apptainer
from agent.runtimes.engines.engine import Engine, Image
from agent.runtimes.engines.oci import Docker, Podman
from rackproof.runtimes import ENGINES
from workloads.rank.errors import Unprepared

_KINDS: dict[str, type[Engine]] = {kind.name: kind for kind in (Podman, Docker, Apptainer)}


async def look(image: str, chosen: str, state: Path) -> tuple[Engine, Image | None]:
    """The first engine that has the image, or else the first that works."""
    working: list[Engine] = []
    problems = []
    for engine in _installed(image, chosen, state):
        try:
            if found := await engine.find(image):
                return engine, found
            working.append(engine)
        except Unprepared as problem:
            problems.append(str(problem))
    if not working:
        raise Unprepared(" ".join(problems))
    return working[0], None


async def obtain(image: str, chosen: str, pull: str, state: Path) -> tuple[Engine, Image]:
    engine, found = await look(image, chosen, state)
    if found and pull != "always":
        return engine, found
    if pull == "never":
        raise Unprepared(
            f"{engine.name} does not have the image {image}. Load it here, or drop `pull: never`."
        )
    await engine.pull(image)
    if found := await engine.find(image):
        return engine, found
    raise Unprepared(f"{engine.name} pulled {image}, and then did not find it.")


def _installed(image: str, chosen: str, state: Path) -> list[Engine]:
    if chosen and chosen not in _KINDS:
        raise Unprepared(f"this agent does not know the engine {chosen}. Upgrade it.")
    names = [name for name in ([chosen] if chosen else ENGINES) if _KINDS[name].takes(image)]
    if not names:
        raise Unprepared(f"{chosen} cannot run {image}. Set the runtime's `engine` to apptainer.")
    found = [_KINDS[name](program, state) for name in names if (program := shutil.which(name))]
    if not found:
        raise Unprepared(
            f"the image {image} needs {' or '.join(names)}, and the agent finds none on its PATH. "
            "Install one, or run on the host with `image: none`."
        )
    return found
