"""The ``zpage`` command. Each subcommand parses, calls the public API and presents."""

import gc
import os
import sys
import warnings

from zpage.errors import Error
from zpage.extras import require


def main() -> None:
    try:
        require("cli", "The zpage command")
    except Error as error:
        sys.exit(f"Error: {error}")

    # The command owns its process, so it may tune it. The library never does.
    # Looking for Pydantic's plugins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # openpyxl warns of every style and extension that it does not know.
    warnings.filterwarnings("ignore", module="openpyxl")
    # glibc keeps freed memory up to twice the largest block that it has seen freed. Freeing a large block now means
    # that an aggregate does not have to fault its pages in again for each batch of rows.
    bytes(2**24)
    gc.disable()  # imports make many objects and almost no garbage
    from zpage.cli.app import run

    gc.enable()
    run(sys.argv[1:])
