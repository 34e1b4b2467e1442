"""How `collector --help` lists the commands."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Try it": ("demo",),
    "Set up": ("serve", "token", "deploy", "bundle", "nodes", "monitoring"),
    "Measure": (
        "workloads",
        "schedule",
        "schedules",
        "runs",
        "show",
        "logs",
        "artifacts",
        "cancel",
        "import",
    ),
    "Find and repair a fault": ("diagnose", "explain", "drain", "verify", "resume", "baseline"),
    "Compare and report": ("compare", "trace", "report", "publish"),
    "Maintain": ("exec", "backup", "restore"),
}
"""In the order in which a newcomer needs them."""

_WHOLE_SENTENCE = 200


class Contents(TyperGroup):
    # Typer's types for these are private, and differ between its versions.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(_WHOLE_SENTENCE))
                        for name in names
                    ]
                )
