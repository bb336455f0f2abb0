"""The options that several commands share, each made from its one declaration."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from popfield.base.errors import DataError
from popfield.base.parameters import PARAMETERS, check
from popfield.base.reading import READING

Files = Annotated[list[str], typer.Argument(metavar="FILE", help="Data files, folders or globs.")]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", metavar=" ", help="Replace the output of an earlier run.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Fit on the workers of this Dask scheduler.")
]
TestShare = Annotated[float, typer.Option(metavar="SHARE", help="The share of subjects to score on.")]

_KEYWORDS = {*READING, *PARAMETERS, "overwrite", "test", "group", "adjust", "reference", "until", "times"}


def flag(name: str) -> str:
    """The command line's spelling of a keyword."""
    return "--" + name.replace("_", "-")


def with_flags(message: str) -> str:
    """A message with the keywords that it quotes, such as `repeats="mean"`, spelled as options."""

    def spelled(match: re.Match[str]) -> str:
        if match[1] not in _KEYWORDS:
            return match[0]
        return flag(match[1]) + ("" if match[2] in (None, "True") else f" {match[2]}")

    return re.sub(r'`(\w+)(?:="?([^`"]*)"?)?`', spelled, message)


def _reading_option(name: str) -> Any:
    option = READING[name]
    metavar = "|".join(option.choices) if 0 < len("".join(option.choices)) < 12 else option.kind.upper()
    if option.kind == "switch":
        return Annotated[
            bool | None, typer.Option(flag(name), metavar=" ", help=option.help, rich_help_panel=option.group)
        ]
    declared = typer.Option(flag(name), help=option.help, metavar=metavar, rich_help_panel=option.group)
    if option.kind in ("names", "texts"):
        return Annotated[list[str] | None, declared]
    return Annotated[str | None, declared]


def _reading_value(name: str, given: Any) -> Any:
    option = READING[name]
    if isinstance(given, list):
        return [item for text in given for item in option.parse(text)]
    try:
        return given if isinstance(given, bool) else option.parse(given)
    except ValueError as error:
        wanted = f"one of {' '.join(option.choices)}" if option.choices else f"a {option.kind}"
        raise DataError(f"{flag(name)} must be {wanted}, but is {given!r}.") from error


def _model_option(name: str) -> Any:
    parameter = PARAMETERS[name]
    words = parameter.help + (
        "" if parameter.default is None else f" Default: {str(parameter.default).lower()}."
    )
    return Annotated[
        str | None, typer.Option(flag(name), help=words, metavar="VALUE", rich_help_panel="Model")
    ]


def _model_value(name: str, text: str) -> Any:
    value = PARAMETERS[name].parse(text)
    check({name: value})
    return value


_FAMILIES: dict[str, tuple[list[str], Callable[[str], Any], Callable[[str, Any], Any]]] = {
    "reading": (list(READING), _reading_option, _reading_value),
    "parameters": (list(PARAMETERS), _model_option, _model_value),
}


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's `reading` and `parameters` arguments into an option for each declared keyword.

    The command receives each as a dictionary of the options that the user gave.
    """
    signature = inspect.signature(command)
    own = signature.parameters
    families = {family: _FAMILIES[family] for family in _FAMILIES if family in own}
    keyword = inspect.Parameter.KEYWORD_ONLY
    arguments = [each.replace(kind=keyword) for each in own.values() if each.name not in families]
    for names, option, _ in families.values():
        arguments += [
            inspect.Parameter(name, keyword, default=None, annotation=option(name)) for name in names
        ]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for family, (names, _, value) in families.items():
            texts = {name: given.pop(name) for name in names}
            given[family] = {name: value(name, text) for name, text in texts.items() if text is not None}
        command(**given)

    run.__signature__ = signature.replace(parameters=arguments)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in arguments}
    return run
