"""What to tell a user whose installation lacks an optional dependency."""

from importlib.util import find_spec

from zpage.errors import Error

_MODULES = {
    "cli": ("platformdirs", "rich", "typer"),
    "files": ("openpyxl",),
    "http": ("fastapi", "uvicorn"),
}


def require(extra: str, purpose: str) -> None:
    """Raises unless the packages of ``extra`` are installed."""
    if missing := [module for module in _MODULES[extra] if not find_spec(module)]:
        raise Error(
            f"{purpose} needs zpage's `{extra}` extra, and this installation lacks {', '.join(missing)}. "
            f"Install it again with the extra: in a checkout, `pip install '.[{extra}]'`."
        )
