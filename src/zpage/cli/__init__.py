"""The ``zpage`` command. Each subcommand is a module that parses, calls the public API and presents."""

import sys

from zpage.errors import Error
from zpage.extras import require


def main() -> None:
    try:
        require("cli", "The zpage command")
    except Error as error:
        sys.exit(f"Error: {error}")

    from zpage.cli.app import run

    run(sys.argv[1:])
