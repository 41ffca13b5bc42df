"""``zpage serve``"""

from typing import Annotated

import typer

from zpage.cli.options import UrlOption, repeatable, target
from zpage.cli.output import note
from zpage.extras import require


def command(
    url: UrlOption = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on; 0 takes a free one.")
    ] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Beyond loopback it needs a token.")
    ] = "127.0.0.1",
    write: Annotated[bool, typer.Option("--write", help="Let clients add, change and delete records.")] = False,
    token: Annotated[
        str | None,
        typer.Option("--token", envvar="ZPAGE_TOKEN", metavar="TOKEN", help="A secret that every client must send."),
    ] = None,
    collection: Annotated[
        list[str] | None, repeatable("--collection", "NAME", "Serve only this collection, and no raw keys.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, repeatable("--allow-origin", "ORIGIN", "A site whose pages may call the API.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, repeatable("--allow-host", "NAME", "A name by which this server is reached.")
    ] = None,
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="How many processes answer.")] = 1,
) -> None:
    """Serve a paging API and a web page over every collection.

    Unless told otherwise, it is read-only and answers this machine alone.

    \b
    Examples:
      zpage serve
      zpage serve --write --allow-origin http://localhost:5173
    """
    require("http", "zpage serve")
    from zpage.http.access import Access
    from zpage.http.server import serve

    def announce(address: str) -> None:
        note(f"Serving {address} ({'writes allowed' if write else 'read-only'}). Ctrl-C stops it.")

    named = [host] if host[:1].isalpha() and ":" not in host else []
    access = Access(write, token, [*named, *(allow_host or ())], allow_origin or ())
    serve(target(url), host, port, access, collection or (), workers, announce)
