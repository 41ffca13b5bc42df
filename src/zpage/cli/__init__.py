"""The ``zpage`` command. Each subcommand is a module that parses, calls the public API and presents."""

import os
import sys

from zpage.errors import Error
from zpage.extras import require
from zpage.importing import without_collections


def main() -> None:
    try:
        require("cli", "The zpage command")
    except Error as error:
        sys.exit(f"Error: {error}")

    # Looking for Pydantic's plugins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    with without_collections():
        from zpage.cli.app import run

    run(sys.argv[1:])
