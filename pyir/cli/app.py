"""Puts the commands together, and ends the process."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import pyir
from pyir.cli import commands, deployment, listings
from pyir.cli.errors import report, say, wants_traceback
from pyir.cli.options import Load
from pyir.ir import Error
from pyir.ir.location import raised_at
from pyir.registry.plugins import described

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _command in (commands.compile, commands.run, commands.verify, commands.opt, commands.view, commands.stubs):
    app.command()(_command)
app.command()(deployment.export)
app.command()(deployment.cache)
for _listing in (listings.ops, listings.types, listings.passes, listings.targets):
    app.command()(_listing)


def _version(asked: bool) -> None:
    if asked:
        print(f"pyir {pyir.__version__}")
        raise typer.Exit


@app.callback()
def _(
    load: Load = None,
    version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print it.")] = False,
) -> None:
    """Compile, run, check and transform GPU kernels."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exits with 1 for a mistake in a kernel or a file, and 2 for one on the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", str(message))
            try:
                typer.main.get_command(app).main(arguments, prog_name="pyir")
            finally:
                sys.stdout.flush()
    except BrokenPipeError:  # as in `pyir ops | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Error as error:
        report(error)
    except Exception as error:  # from a user's hook, or a fault of pyir's
        if wants_traceback():
            raise
        say("error", described(error), raised_at(error))
        print("note: set PYIR_TRACEBACK=1 to see the traceback", file=sys.stderr)
    sys.exit(1)
