"""Options in, files and progress out. Nothing heavy is imported until a command runs."""

from popfield.cli.app import main

__all__ = ["main"]
