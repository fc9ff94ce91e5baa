"""The `pyir` command."""

from pyir.cli.app import main

__all__ = ["main"]
