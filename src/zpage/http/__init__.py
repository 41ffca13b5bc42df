"""Pages over HTTP: routes for a FastAPI app of your own, and the whole app behind ``zpage serve``."""

from zpage.extras import require

require("http", "zpage.http")

from zpage.http.access import Access  # noqa: E402
from zpage.http.app import create_app  # noqa: E402
from zpage.http.exposure import Exposed  # noqa: E402
from zpage.http.routes import router  # noqa: E402

__all__ = ["Access", "Exposed", "create_app", "router"]
