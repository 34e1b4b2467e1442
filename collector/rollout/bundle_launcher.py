"""The two small programs that start the agent from an unpacked bundle."""

from collector.rollout.bundle_archive import File, Files
from collector.rollout.bundle_target import Target

# -I and -S keep the node's own packages out. No variable is set, so none reaches the ranks.
_SCRIPT = """\
#!/bin/sh
program=$(readlink -f -- "$0") || exit 2
folder=${program%/*/*}
if [ ! -x "$folder/python" ]; then
    echo "rackproof-agent: $folder/python is missing. Make it a link to Python @python@." >&2
    exit 2
fi
exec "$folder/python" -I -S "$folder/bin/rackproof-agent.py" "$@"
"""

# Written so that a Python 3 that is too old gets as far as saying so.
_MAIN = """\
import os
import sys

found = ("%d.%d" % sys.version_info[:2], os.uname()[4])
if found != ("@python@", "@machine@"):
    message = "rackproof-agent: this bundle is for Python @python@ on @machine@, not %s on %s. "
    sys.stderr.write(message % found + "Make another with `collector bundle`.\\n")
    sys.exit(2)
sys.path.append(os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "lib"))

from agent.cli import main

main()
"""


def files(target: Target) -> Files:
    def fill(template: str) -> bytes:
        return template.replace("@python@", target.python).replace("@machine@", target.machine).encode()

    return {
        "bin/rackproof-agent": File(fill(_SCRIPT), executable=True),
        "bin/rackproof-agent.py": File(fill(_MAIN)),
    }
