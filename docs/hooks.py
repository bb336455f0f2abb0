"""Fills the reference pages from the declarations that the program itself uses."""

from typing import Any

import typer

from popfield.base.parameters import PARAMETERS
from popfield.cli.app import application


def parameters() -> str:
    rows = [f"| `{name}` | `{p.default!r}` | {p.help} |" for name, p in PARAMETERS.items()]
    return "\n".join(["| Parameter | Default | Meaning |", "|---|---|---|", *rows])


def commands() -> str:
    """Each command with its own options, and then the groups of options that commands share."""
    program: Any = typer.main.get_command(application())
    lines, shared = [], {}
    header = ["", "| Option | Meaning |", "|---|---|"]
    for name, command in program.commands.items():
        panels: dict[str | None, list[str]] = {None: []}
        for option in command.params:
            label = ", ".join(f"`{flag}`" for flag in option.opts)
            meaning = (option.help or "").replace("|", "\\|")
            panels.setdefault(option.rich_help_panel, []).append(f"| {label} | {meaning} |")
        lines += [f"## popfield {name}", "", command.help, *header, *panels.pop(None), ""]
        lines += [f"It also takes these: {', '.join(map(str, panels))}.", ""] * bool(panels)
        shared = panels | shared
    for title, rows in shared.items():
        lines += [f"## {title}", *header, *rows, ""]
    return "\n".join(lines)


def on_page_markdown(markdown: str, **_: Any) -> str:
    for table in (parameters, commands):
        if (mark := f"<!-- {table.__name__} -->") in markdown:
            markdown = markdown.replace(mark, table())
    return markdown
