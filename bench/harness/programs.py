"""Finds the programs and packages that peers need, and describes the machine."""

import importlib
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path


class Missing(Exception):
    """A peer cannot run here. The message says how to get it."""


def find_program(name, variable=None):
    """The program that the environment variable names, else the one on PATH."""
    variable = variable or f"ZPAGE_BENCH_{name.upper()}"
    if found := shutil.which(os.environ.get(variable) or name):
        return found
    raise Missing(f"put {name} on PATH, or name it in {variable}")


def require(module):
    """Imports a package of the ``bench`` extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Missing(f"{error}; install zpage[bench]") from error


def server_version(program):
    banner = subprocess.check_output([program, "--version"], text=True)
    return re.sub(r" server v=(\S+).*", r" \1", banner.strip())


def versions(program):
    packages = {name: importlib.metadata.version(name) for name in ["zpage", "redis", "hiredis", "pydantic"]}
    packages["redis-py"] = packages.pop("redis")
    return {"server": server_version(program), "Python": platform.python_version(), **packages}


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    gibibytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = named[1] if named else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {gibibytes:.0f} GiB, {platform.system()}"
