"""What to tell a user whose installation lacks an optional dependency."""

from importlib.util import find_spec

from zpage.errors import Error

_MODULES = {
    "arrow": ("pyarrow",),
    "chinese": ("opencc", "pypinyin", "rjieba"),
    "cli": ("filetype", "ijson", "openpyxl", "platformdirs", "rich", "typer"),
    "files": ("filetype", "ijson", "openpyxl"),
    "http": ("fastapi", "httptools", "prometheus_client", "uvicorn"),
}


def lacks(extra: str) -> list[str]:
    return [module for module in _MODULES[extra] if not find_spec(module)]


def require(extra: str, purpose: str) -> None:
    """Raises unless the packages of ``extra`` are installed."""
    if missing := lacks(extra):
        raise Error(
            f"{purpose} needs zpage's `{extra}` extra, and this installation lacks {', '.join(missing)}. "
            f"Install it again with the extra: in a checkout, `pip install '.[{extra}]'`."
        )
