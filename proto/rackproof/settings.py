"""A daemon's options: from a flag, else a variable, else its file under /etc."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import typer

if TYPE_CHECKING:
    from rackproof.settings_file import Setting

T = TypeVar("T")

_FOLDER = Path("/etc/rackproof")
_PLACES = "rackproof.settings"


def variables(program: str) -> dict[str, str]:
    """A command's `context_settings`, which give every option a variable."""
    return {"auto_envvar_prefix": f"RACKPROOF_{program.upper()}"}


def file_option(program: str, keys_of: str) -> Any:
    """`--settings`. The file's keys are the options of the command `keys_of`."""
    default = _FOLDER / f"{program}.yaml"

    def load(context: typer.Context, named: Path | None) -> Path | None:
        if named or os.path.lexists(default):
            _load(context, Path(named or default), keys_of)
        return named

    text = f"Gives defaults for the options of `{keys_of}`. By default {default}, if it exists."
    variable = f"RACKPROOF_{program.upper()}_SETTINGS"
    return typer.Option(
        "--settings",
        metavar="FILE",
        envvar=variable,
        show_envvar=False,
        is_eager=True,
        callback=load,
        help=text,
    )


def checked(context: typer.Context, name: str, reader: Callable[[Any], T]) -> T:
    """Read an option with a function that raises ValueError, and tell a mistake where it was made."""
    try:
        return reader(context.params[name])
    except ValueError as error:
        _refuse(context, f"{_place(context, name)}: {error}")


def _place(context: typer.Context, name: str) -> str:
    source = context.get_parameter_source(name)
    match source and source.name:
        case "DEFAULT_MAP":
            return str(context.meta[_PLACES][name])
        case "ENVIRONMENT":
            variable = f"{context.auto_envvar_prefix}_{name.upper()}"
            own = next(option.envvar for option in context.command.params if option.name == name)
            return own if isinstance(own, str) and os.environ.get(own) else variable
        case _:
            return f"--{name.replace('_', '-')}"


def _load(context: typer.Context, path: Path, keys_of: str) -> None:
    from rackproof import settings_file
    from rackproof.saved import YamlError, content_of

    group: Any = context.find_root().command
    options = group.get_command(context, keys_of).params
    repeatable = {option.name: option.multiple for option in options if not option.is_eager}
    try:
        settings = settings_file.read(str(path), content_of(path), repeatable)
    except OSError as error:
        _refuse(context, f"cannot read the settings in {path}: {error.strerror}")
    except YamlError as error:
        _refuse(context, str(error))
    context.meta[_PLACES] = {name: setting.place for name, setting in settings.items()}
    # As functions, so that a value that is overridden need not be valid.
    context.default_map = {
        option.name: functools.partial(_default, context, option, settings[option.name], path.parent)
        for option in context.command.params
        if option.name in settings
    }


def _default(context: typer.Context, option: Any, setting: "Setting", folder: Path) -> str | list[str]:
    value = setting.value
    if option.metavar in ("FILE", "DIR") and isinstance(value, str):
        value = str(folder.absolute() / os.path.expanduser(value))  # noqa: PTH111 - Path's may raise.
    try:
        option.process_value(context, value)
    except typer.BadParameter as error:
        _refuse(context, f"{setting.place}: {error.message}")
    return value


def _refuse(context: typer.Context, message: str) -> NoReturn:
    typer.echo(f"{context.find_root().info_name}: {message}", err=True)
    raise typer.Exit(2)
