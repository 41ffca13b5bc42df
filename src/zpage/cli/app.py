"""Finds the subcommand, runs it, and turns each failure into one message and an exit status."""

import gc
import os
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Annotated

import typer

from zpage.cli.output import note
from zpage.errors import Error

#: The commands in the order of the help, each with the module that has its function, such as ``drop_field_command``.
COMMANDS = {
    "demo": "demo",
    "import": "loading",
    **dict.fromkeys(["query", "export"], "querying"),
    **dict.fromkeys(["collections", "stats"], "managing"),
    "index": "loading",
    **dict.fromkeys(["check", "sync", "copy", "rename-field", "drop-field", "drop"], "managing"),
    **dict.fromkeys(["keys", "ttl", "page"], "keys"),
    **dict.fromkeys(["serve", "oncedb", "stop"], "servers"),
}


def function_of(name: str) -> Callable[..., None]:
    module = import_module(f"zpage.cli.{COMMANDS[name]}")
    function: Callable[..., None] = getattr(module, f"{name.replace('-', '_')}_command")
    return function


def build(names: Iterable[str] = COMMANDS) -> typer.Typer:
    # Typer's own tracebacks can print local variables, and a URL's password with them.
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for name in names:
        app.command(name)(function_of(name))
    return app


def run(arguments: list[str]) -> None:
    gc.freeze()  # imported objects are never freed, and scanning them would slow each collection and the exit
    # Data is UTF-8 whatever the locale, and a CSV's line ends must pass through as they are.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")  # type: ignore[union-attr]
    try:
        try:
            # Importing only the named command keeps the start-up short.
            named = [name for name in arguments[:1] if name in COMMANDS]
            build(named or COMMANDS)(arguments, prog_name="zpage")
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        _discard_output()
        sys.exit(1)
    except (Error, OSError) as error:
        _discard_output()
        note(f"Error: {error}")
        sys.exit(1)


def _discard_output() -> None:
    """Python flushes once more on its way out, and would complain of a closed pipe or a full disk again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("zpage", version("zpage"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Any filter, any sort, any page, with the exact total, on stock Redis and Valkey."""
