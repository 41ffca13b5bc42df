"""``zpage stop``"""

import zpage
from zpage.cli.options import UrlOption, target
from zpage.cli.output import note


def command(url: UrlOption = None) -> None:
    """Stop the embedded server.

    Its data stays, and the next command starts it again.

    \b
    Example:
      zpage stop --url ./data
    """
    folder = target(url)
    if "://" in folder:
        raise zpage.InvalidSetting("Only the embedded server can be stopped. Name its folder with --url.")
    note("Stopped the embedded server." if zpage.stop(folder) else "The embedded server is not running.")
